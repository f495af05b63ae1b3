#include "driver/cli/console/outcome.h"

#include <absl/strings/str_replace.h>
#include <spdlog/spdlog.h>
#include <utf8_validity.h>

namespace podring {

namespace {

constexpr size_t kMaxTerminationMessageBytes = 4096;

std::string last_failure;

}  // namespace

ExitCode Fail(const absl::Status& error) {
  const std::string line = absl::StrReplaceAll(error.message(), {{"\n", " "}});
  spdlog::error(line);
  last_failure = line.substr(0, kMaxTerminationMessageBytes);
  // A path need not be UTF-8.
  for (size_t valid = 0;
       (valid = utf8_range::SpanStructurallyValid(last_failure)) < last_failure.size();) {
    last_failure[valid] = '?';
  }
  return kJobFailed;
}

const std::string& LastFailure() { return last_failure; }

ExitCode RefuseOrFail(const absl::Status& error) {
  Fail(error);
  const bool bad_input = absl::IsInvalidArgument(error) || absl::IsNotFound(error) ||
                         absl::IsAlreadyExists(error) || absl::IsPermissionDenied(error);
  return bad_input ? kBadInput : kJobFailed;
}

void LogJobEnd(const std::string& id, int exit_code) {
  spdlog::info("job {} {}, exit code: {}", id, exit_code == 0 ? "succeeded" : "failed", exit_code);
}

}  // namespace podring
