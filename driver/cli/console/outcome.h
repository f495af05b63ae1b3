#pragma once

#include <absl/status/status.h>

#include <string>

namespace podring {

enum ExitCode : int { kSucceeded = 0, kJobFailed = 1, kBadInput = 2 };

// Logs `error` on one line and returns kJobFailed.
ExitCode Fail(const absl::Status& error);

// The line of the last Fail, as UTF-8 that fits a container's termination message. Or empty.
const std::string& LastFailure();

// Like Fail, but returns kBadInput if the error is a fault in the command line or the input.
ExitCode RefuseOrFail(const absl::Status& error);

// The last line about a job whose driver ran in a pod.
void LogJobEnd(const std::string& id, int exit_code);

}  // namespace podring
