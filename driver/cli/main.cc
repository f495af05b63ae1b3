#include <spdlog/spdlog.h>

#include <cstdio>
#include <utility>
#include <variant>

#include "common/logging.h"
#include "data/fetch/fetch.h"
#include "driver/cli/command_line.h"
#include "driver/cli/console/interrupts.h"
#include "driver/cli/console/outcome.h"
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

}  // namespace
}  // namespace podring

int main(int argc, char** argv) try {
  podring::InitLogging("podring");
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (argc == 2 && arguments.front() == podring::kSessionCommand) return podring::RunSession();
  const absl::StatusOr<podring::CliCommand> command = podring::ParseArguments(arguments);
  if (!command.ok()) return podring::RefuseOrFail(command.status());
  return std::visit([](const auto& chosen) { return podring::Run(chosen); }, *command);
} catch (const std::exception& error) {
  // The standard library's way to say that memory or threads ran out.
  return podring::Fail(absl::InternalError(error.what()));
}
