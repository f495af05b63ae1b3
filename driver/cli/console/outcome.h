#pragma once

#include <absl/status/status.h>

namespace podring {

enum ExitCode : int { kSucceeded = 0, kJobFailed = 1, kBadInput = 2 };

// Logs `error` on one line and returns kJobFailed.
ExitCode Fail(const absl::Status& error);

// Like Fail, but returns kBadInput if the error is a fault in the command line or the input.
ExitCode RefuseOrFail(const absl::Status& error);

}  // namespace podring
