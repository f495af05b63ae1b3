#include "driver/cli/submit.h"

#include <absl/status/status_macros.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <span>

#include "driver/cli/flags/flags.h"
#include "driver/cli/flags/launch_flags.h"
#include "driver/cli/submission/inherited_launch.h"
#include "driver/clusters/s3_environment.h"
#include "driver/spark/submit.h"

namespace podring {
namespace {

// `words` are the script and its arguments.
JobCommand ScriptJob(const LaunchOptions& launch, ScriptCommand script,
                     std::span<const std::string> words) {
  script.file = words.front();
  script.arguments.assign(words.begin() + 1, words.end());
  return {launch, script, script.arguments};
}

// From what DriverCommandOfScript and PlanSubmission made.
absl::StatusOr<CliCommand> ParseScript(std::span<const std::string> arguments) {
  const auto dashes = std::ranges::find(arguments, "--");
  if (arguments.end() - dashes < 2) {
    return absl::InvalidArgumentError("run a script with `podring submit [OPTIONS] SCRIPT.py`");
  }
  CLI::App app;
  ScriptCommand script;
  AddFlag(app, "--script-files", script.bundle, Text("FILE"), "");
  const auto add_py_file = [&script](const std::string& file) { script.py_files.push_back(file); };
  Repeatable(AddAction(app, "--py-files", Text("FILE"), add_py_file, ""));
  LaunchOptions launch;
  AddLaunchFlags(app, launch);
  try {
    app.parse(std::vector(std::make_reverse_iterator(dashes), arguments.rend()));
  } catch (const CLI::ParseError& error) {
    return absl::InvalidArgumentError(error.what());
  }
  return ScriptJob(launch, script, {dashes + 1, arguments.end()});
}

absl::StatusOr<CliCommand> ParseSubmit(std::span<const std::string> arguments) {
  ABSL_ASSIGN_OR_RETURN(spark::Submission submission, spark::ParseSubmit(arguments, Switches()));
  if (!submission.help.empty()) return PrintCommand{submission.help};
  ExportS3Settings(submission.launch);
  CliCommand command;
  if (submission.is_script) {
    command =
        ScriptJob(submission.launch, {.py_files = submission.py_files}, submission.application);
  } else {
    ABSL_ASSIGN_OR_RETURN(command, ParseCommandLine(submission.application, submission.launch));
  }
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

}  // namespace

absl::StatusOr<CliCommand> ParseArguments(const std::vector<std::string>& arguments) {
  const std::string first = arguments.empty() ? "" : arguments.front();
  if (first == "submit") return ParseSubmit(std::span(arguments).subspan(1));
  if (first == kScriptCommand) return ParseScript(std::span(arguments).subspan(1));
  ABSL_ASSIGN_OR_RETURN(const LaunchOptions inherited, InheritLaunch());
  return ParseCommandLine(arguments, inherited);
}

}  // namespace podring
