#include "driver/local_cluster.h"

#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <future>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "common/rpc.h"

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

std::vector<char*> NullTerminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

absl::StatusOr<pid_t> Spawn(std::vector<std::string> arguments,
                            std::vector<std::string> environment) {
  // A child would inherit the signals that this thread blocks.
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, arguments.front().c_str(), nullptr, &attributes,
                  NullTerminated(arguments).data(), NullTerminated(environment).data());
  posix_spawnattr_destroy(&attributes);
  if (error == 0) return pid;
  return absl::FailedPreconditionError(
      absl::StrCat("cannot start ", arguments.front(), ": ", std::generic_category().message(error),
                   error == ENOENT ? "; build or install podring-executor there" : ""));
}

// Says how the child ended. It stays a zombie, so that its pid cannot be reused before Stop.
std::string AwaitExit(pid_t pid) {
  siginfo_t info{};
  while (waitid(P_PID, pid, &info, WEXITED | WNOWAIT) != 0) {
    if (errno != EINTR) return "exited";  // The host program ignores SIGCHLD, or reaped it.
  }
  if (info.si_code == CLD_EXITED) return absl::StrCat("exited with status ", info.si_status);
  return absl::StrCat("was killed by signal ", info.si_status, " (", strsignal(info.si_status),
                      ")");
}

class LocalCluster final : public Cluster {
 public:
  explicit LocalCluster(std::filesystem::path program) : program_(std::move(program)) {}

  absl::Status Launch(const proto::ClusterSpec& spec, const Invitation& invitation,
                      ExitHandler on_exit) override {
    if (program_.empty()) {
      std::error_code error;
      program_ = std::filesystem::read_symlink("/proc/self/exe", error);
      if (error) {
        return absl::FailedPreconditionError(
            absl::StrCat("cannot find podring-executor: /proc/self/exe: ", error.message()));
      }
      program_.replace_filename("podring-executor");
    }
    const std::vector<std::string> environment = EnvironmentWith(invitation.credentials);
    for (int id = 0; id < spec.num_executors(); ++id) {
      ABSL_ASSIGN_OR_RETURN(const pid_t pid, Spawn({program_, "--driver", invitation.driver_address,
                                                    "--id", absl::StrCat(id)},
                                                   environment));
      const auto watch = [id, pid, on_exit, name = Describe(id)] {
        on_exit(id, absl::UnavailableError(absl::StrCat(name, " ", AwaitExit(pid))));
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

std::unique_ptr<Cluster> NewLocalCluster(std::filesystem::path program) {
  return std::make_unique<LocalCluster>(std::move(program));
}

}  // namespace podring
