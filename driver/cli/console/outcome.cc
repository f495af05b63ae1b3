#include "driver/cli/console/outcome.h"

#include <absl/strings/str_replace.h>
#include <spdlog/spdlog.h>

namespace podring {

ExitCode Fail(const absl::Status& error) {
  spdlog::error(absl::StrReplaceAll(error.message(), {{"\n", " "}}));
  return kJobFailed;
}

ExitCode RefuseOrFail(const absl::Status& error) {
  Fail(error);
  const bool bad_input = absl::IsInvalidArgument(error) || absl::IsNotFound(error) ||
                         absl::IsAlreadyExists(error) || absl::IsPermissionDenied(error);
  return bad_input ? kBadInput : kJobFailed;
}

}  // namespace podring
