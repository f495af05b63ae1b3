#include "driver/local_cluster.h"

#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <future>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "common/rpc.h"
#include "driver/subprocess.h"

namespace podring {
namespace {

constexpr std::chrono::seconds kExitGrace(2);

std::vector<std::string> EnvironmentWith(const std::string& credentials) {
  const std::string prefix = absl::StrCat(kCredentialsVariable, "=");
  std::vector<std::string> environment = {prefix + credentials};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with(prefix)) environment.emplace_back(*entry);
  }
  return environment;
}

class LocalCluster final : public Cluster {
 public:
  explicit LocalCluster(std::filesystem::path program) : program_(std::move(program)) {}

  absl::Status Launch(const proto::ClusterSpec& spec, const Invitation& invitation,
                      ExitHandler on_exit) override {
    ABSL_ASSIGN_OR_RETURN(const std::string program, ExecutorProgram(program_));
    const std::vector<std::string> environment = EnvironmentWith(invitation.credentials);
    for (int id = 0; id < spec.num_executors(); ++id) {
      const absl::StatusOr<pid_t> started = Spawn(
          {program, "--driver", invitation.driver_address, "--id", absl::StrCat(id)}, environment);
      if (!started.ok()) return NoExecutorProgram(started.status());
      const pid_t pid = *started;
      const auto watch = [id, pid, on_exit, name = Describe(id)] {
        on_exit(id, absl::UnavailableError(absl::StrCat(name, " ", AwaitExit(pid).description)));
      };
      children_.push_back({.pid = pid, .exited = std::async(std::launch::async, watch)});
    }
    return absl::OkStatus();
  }

  absl::Status ExplainAbsence(int executor) override {
    return absl::DeadlineExceededError(Describe(executor) + " did not start in time");
  }

  absl::Duration exit_latency() const override { return absl::Seconds(2); }

  void Stop() override {
    const auto deadline = std::chrono::steady_clock::now() + kExitGrace;
    for (const Child& child : children_) {
      if (child.exited.wait_until(deadline) == std::future_status::timeout) {
        kill(child.pid, SIGKILL);
      }
      child.exited.wait();
      waitpid(child.pid, nullptr, WNOHANG);
    }
    children_.clear();
  }

 private:
  struct Child {
    pid_t pid = 0;
    std::future<void> exited;
  };

  std::filesystem::path program_;
  std::vector<Child> children_;
};

}  // namespace

absl::StatusOr<std::string> ExecutorProgram(const std::filesystem::path& program) {
  if (!program.empty()) return (program.has_parent_path() ? program : "." / program).string();
  std::error_code error;
  std::filesystem::path own = std::filesystem::read_symlink("/proc/self/exe", error);
  if (!error) return own.replace_filename("podring-executor").string();
  return absl::FailedPreconditionError(
      absl::StrCat("cannot find podring-executor: /proc/self/exe: ", error.message()));
}

absl::Status NoExecutorProgram(const absl::Status& error) {
  return absl::FailedPreconditionError(absl::StrCat(
      error.message(), absl::IsNotFound(error) ? "; build or install podring-executor there" : ""));
}

std::unique_ptr<Cluster> NewLocalCluster(std::filesystem::path program) {
  return std::make_unique<LocalCluster>(std::move(program));
}

}  // namespace podring
