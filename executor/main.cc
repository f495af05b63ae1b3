// podring-executor: one member of a job's group. The driver starts it.

#include <absl/strings/str_cat.h>
#include <semaphore.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <thread>

#include "common/exit_codes.h"
#include "common/isa_name.h"
#include "common/logging.h"
#include "common/rpc/credentials.h"
#include "common/rpc/rpc.h"
#include "executor/driver_stream.h"
#include "executor/engine/isa.h"
#include "executor/executor.h"
#include "executor/host/resident_memory.h"
#include "executor/host/scheduling.h"
#include "executor/import_command.h"

namespace podring {
namespace {

// From now on SIGTERM asks the driver for leave, so that it can save a state that nobody else has.
void LeaveOnSigterm(DriverStream& driver) {
  // Within the 30 s that Kubernetes grants by default.
  static constexpr std::chrono::seconds kLeaveGrace(25);
  static sem_t signalled;
  sem_init(&signalled, /*pshared=*/0, /*value=*/0);
  std::signal(SIGTERM, [](int /*signal*/) { sem_post(&signalled); });
  std::thread([&driver] {
    while (sem_wait(&signalled) != 0) {
    }
    spdlog::info("leaving on SIGTERM");
    proto::Report report;
    report.mutable_leaving();
    driver.Send(std::move(report));
    std::this_thread::sleep_for(kLeaveGrace);
    // A large state gets whatever longer grace the pod has. The driver bounds the wait.
    while (driver.saving()) std::this_thread::sleep_for(std::chrono::seconds(1));
    std::_Exit(kTerminated);
  }).detach();
}

// For the job's page. Only changes of over 1% are sent, so a steady or idle executor is silent.
void ReportMemory(DriverStream& driver) {
  static constexpr std::chrono::milliseconds kPeriod(200);
  std::thread([&driver] {
    for (proto::Report report;; std::this_thread::sleep_for(kPeriod)) {
      const int64_t bytes = ResidentBytes();
      if (std::abs(bytes - report.resident_bytes()) <= bytes / 100) continue;
      report.set_resident_bytes(bytes);
      driver.Send(report);
    }
  }).detach();
}

// For `podring --version`.
std::string ComputeVersions() {
  const absl::StatusOr<proto::Isa> isa = BestIsa();
  return absl::StrCat("LibTorch " PODRING_TORCH_VERSION "\noneDNN ", OneDnnVersion(),
                      "\ninstruction set ", isa.ok() ? IsaName(*isa) : isa.status().message(),
                      ", on ", CpuModel());
}

int Main(int argc, char** argv) {
  if (argc > 1 && argv[1] == std::string_view("import")) return RunImport({argv + 2, argv + argc});
  if (argc == 2 && argv[1] == std::string_view("import-server")) return ServeImports();
  std::string driver;
  int id = 0;
  std::string host = "127.0.0.1";
  int port = kExecutorPort;
  int connect_seconds = 30;
  int silence_seconds = kDriverSilenceSeconds;
  CLI::App app("One executor of a podring job. `podring train` starts it.");
  app.add_option("--driver", driver, "The driver's HOST:PORT")->required();
  app.add_option("--id", id, "This executor's number")->required();
  CLI::Option* pod = app.add_option("--host", host, "In a pod: its IP address, for its peers");
  app.add_option("--port", port, "Where a pod listens for its peers; 0 for any free port")
      ->check(CLI::Range(0, 65'535))
      ->capture_default_str()
      ->needs(pod);
  app.add_option("--connect-seconds", connect_seconds, "How long a pod tries to reach the driver")
      ->check(CLI::Range(1, 86'400))
      ->capture_default_str()
      ->needs(pod);
  app.add_option("--driver-silence", silence_seconds, "The seconds after which a driver is lost")
      ->check(CLI::Range(1, 1'000'000))
      ->capture_default_str();
  const CLI::Option* json_logs = app.add_flag("--json-logs", "Log as --log-format json does");
  app.set_version_flag("--version", ComputeVersions);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kExecutorBadUsage;
  }
  const bool in_pod = !pod->empty();
  InitLogging("executor " + std::to_string(id));
  if (*json_logs) SetLogFormat(LogFormat::kJson);
  spdlog::set_level(in_pod ? spdlog::level::info : spdlog::level::warn);
  // What a terminal does reaches every process of the job, and the driver decides what follows.
  for (const int number : {SIGINT, SIGHUP, SIGPIPE}) std::signal(number, SIG_IGN);
  // A container's first process gets only the signals that it handles.
  std::signal(SIGTERM, [](int /*signal*/) { std::_Exit(kTerminated); });
  AvoidWakeUpPreemption();

  const char* credentials = std::getenv(kCredentialsVariable);
  if (credentials == nullptr || !AreJobCredentials(credentials)) {
    spdlog::error("{} does not hold a job's certificate and key; start jobs with `podring train`",
                  kCredentialsVariable);
    return kExecutorBadUsage;
  }
  const absl::StatusOr<proto::Isa> isa = BestIsa();
  if (!isa.ok()) {
    spdlog::error("{}", isa.status().message());
    return kExecutorBadUsage;
  }

  DriverStream stream({.address = driver,
                       .credentials = credentials,
                       .in_pod = in_pod,
                       .connect_timeout = std::chrono::seconds(connect_seconds),
                       .silence = std::chrono::seconds(silence_seconds)});
  Executor executor({.id = id,
                     .host = host,
                     .port = in_pod ? port : 0,
                     .credentials = credentials,
                     .in_pod = in_pod,
                     .best_isa = *isa},
                    stream);
  LeaveOnSigterm(stream);
  ReportMemory(stream);
  while (true) executor.Handle(stream.NextCommand());
}

}  // namespace
}  // namespace podring

// NOLINTNEXTLINE(bugprone-exception-escape): only a failed allocation can escape.
int main(int argc, char** argv) { return podring::Main(argc, argv); }
