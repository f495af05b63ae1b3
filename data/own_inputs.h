// No command replaces what it reads, not even with --overwrite.
#pragma once

#include <absl/status/status.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "proto/job.pb.h"

namespace podring {

struct OwnInputs {
  proto::DataSpec data;             // Without a URI if there is none.
  std::vector<std::string> models;  // As --model gives them.
  std::vector<std::string> files;   // Any may be empty, or name nothing.
};

// `output` is a file that is to be replaced, or a folder whose files are. INVALID_ARGUMENT, which
// names `flag`, if that would destroy an input, under whatever name or through whatever link.
absl::Status CheckSparesInputs(std::string_view flag, const std::string& output,
                               const OwnInputs& inputs);
// Likewise, for many that are on one kind of storage.
absl::Status CheckSparesInputs(std::string_view flag, std::span<const std::string> outputs,
                               const OwnInputs& inputs);

}  // namespace podring
