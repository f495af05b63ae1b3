#include "driver/cli/submit.h"

#include <absl/status/status_macros.h>
#include <spdlog/spdlog.h>

#include "driver/s3_environment.h"
#include "driver/spark/submit.h"

namespace podring {

absl::StatusOr<CliCommand> ParseSubmit(std::span<const std::string> arguments) {
  ABSL_ASSIGN_OR_RETURN(spark::Submission submission, spark::ParseSubmit(arguments));
  if (!submission.help.empty()) return PrintCommand{submission.help};
  ExportS3Settings(submission.launch);
  ABSL_ASSIGN_OR_RETURN(CliCommand command,
                        ParseCommandLine(submission.application, submission.launch));
  if (std::holds_alternative<FetchOptions>(command) &&
      submission.launch.context.master != "local") {
    return absl::InvalidArgumentError(
        "`data fetch` does not run on executors; run it without `submit`, or apply "
        "k8s/manifests/dataset.yaml");
  }
  if (std::holds_alternative<InspectCommand>(command) &&
      submission.launch.context.master != "local") {
    return absl::InvalidArgumentError(
        "`data inspect` does not run on executors; run it without `submit`");
  }
  if (auto* manage = std::get_if<ManageCommand>(&command)) manage->must_match = false;
  for (const std::string& warning : submission.warnings) spdlog::warn("{}", warning);
  return command;
}

}  // namespace podring
