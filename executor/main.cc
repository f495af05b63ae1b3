// podring-executor: one member of a job's ring. The driver starts it.

#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>
#include <string>

#include "common/logging.h"
#include "common/rpc.h"
#include "executor/driver_stream.h"
#include "executor/executor.h"
#include "executor/host/scheduling.h"

namespace podring {
namespace {

constexpr int kBadUsage = 2;

int Main(int argc, char** argv) {
  std::string driver;
  int id = 0;
  CLI::App app("One executor of a podring job. `podring train` starts it.");
  app.add_option("--driver", driver, "The driver's HOST:PORT")->required();
  app.add_option("--id", id, "This executor's number")->required();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kBadUsage;
  }
  InitLogging("executor " + std::to_string(id));
  // Ctrl-C reaches every process of the job, and the driver decides what follows.
  std::signal(SIGINT, SIG_IGN);
  AvoidWakeUpPreemption();

  const char* token = std::getenv(kTokenVariable);
  if (token == nullptr) {
    spdlog::error("{} is not set; start jobs with `podring train`", kTokenVariable);
    return kBadUsage;
  }
  absl::StatusOr<Executor> executor = Executor::Create("127.0.0.1", token);
  if (!executor.ok()) {
    spdlog::error("{}", executor.status().message());
    return EXIT_FAILURE;
  }

  DriverStream stream(driver, token);
  proto::Report hello;
  *hello.mutable_hello() = executor->Hello(id);
  stream.Send(hello);
  while (true) {
    executor->Handle(stream.NextCommand(),
                     [&](const proto::Report& report) { stream.Send(report); });
  }
}

}  // namespace
}  // namespace podring

// NOLINTNEXTLINE(bugprone-exception-escape): only a failed allocation can escape.
int main(int argc, char** argv) { return podring::Main(argc, argv); }
