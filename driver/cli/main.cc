#include <spdlog/spdlog.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <utility>
#include <variant>

#include "common/logging.h"
#include "data/fetch/fetch.h"
#include "driver/cli/command_line.h"
#include "driver/cli/console/interrupts.h"
#include "driver/cli/console/outcome.h"
#include "driver/cli/submission/inherited_launch.h"
#include "driver/cli/submission/session_command.h"
#include "driver/cli/submit.h"

namespace podring {
namespace {

int Run(const PrintCommand& command) {
  std::fputs(command.text.c_str(), stdout);
  return kSucceeded;
}

// For a command that has processes and files to clear away when a signal ends it.
template <typename Command, typename Work>
int RunUntilInterrupted(Command command, Work work) {
  command.launch.context.stop = StopOnInterrupt();
  const int code = work(std::move(command));
  if (code != kSucceeded) ExitIfInterrupted();
  return code;
}

int Run(const JobCommand& command) { return RunUntilInterrupted(command, RunJob); }

int Run(const ManageCommand& command) { return Manage(command); }

int Run(const ScaleCommand& command) { return Scale(command); }

int Run(const InspectCommand& command) { return Inspect(command); }

int Run(const ImportCommand& command) { return RunUntilInterrupted(command, Import); }

int Run(const ExportCommand& command) { return Export(command); }

int Run(const FetchOptions& options) {
  const absl::Status fetched = FetchDataset(options);
  if (!fetched.ok()) return RefuseOrFail(fetched);
  spdlog::info("{} is in {}", options.name, options.output.string());
  return kSucceeded;
}

void RememberCommandLine(const std::vector<std::string>& arguments, CliCommand& command) {
  auto* job = std::get_if<JobCommand>(&command);
  auto* train = job == nullptr ? nullptr : std::get_if<TrainCommand>(&job->work);
  if (train == nullptr) return;
  train->command_line = arguments;
  train->command_line.insert(train->command_line.begin(), "podring");
}

// In a pod, the cause then shows in the container's status.
void WriteTerminationMessage() {
  if (std::getenv("KUBERNETES_SERVICE_HOST") == nullptr || RunsUnderScript()) return;
  constexpr const char* kPath = "/dev/termination-log";
  if (access(kPath, W_OK) == 0) std::ofstream(kPath) << LastFailure();
}

int RefuseArguments(const std::vector<std::string>& arguments, const absl::Status& error) {
  const int code = RefuseOrFail(error);
  return !arguments.empty() && arguments.front() == "wait" ? kWaitFailed : code;
}

int RunCommandLine(const std::vector<std::string>& arguments) {
  absl::StatusOr<CliCommand> command = ParseArguments(arguments);
  if (command.ok()) RememberCommandLine(arguments, *command);
  const int code = command.ok()
                       ? std::visit([](const auto& chosen) { return Run(chosen); }, *command)
                       : RefuseArguments(arguments, command.status());
  if (code != kSucceeded) WriteTerminationMessage();
  return code;
}

}  // namespace
}  // namespace podring

int main(int argc, char** argv) try {
  podring::InitLogging("podring");
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (argc == 2 && arguments.front() == podring::kSessionCommand) return podring::RunSession();
  return podring::RunCommandLine(arguments);
} catch (const std::exception& error) {
  // The standard library's way to say that memory or threads ran out.
  return podring::Fail(absl::InternalError(error.what()));
}
