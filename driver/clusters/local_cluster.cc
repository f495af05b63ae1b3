#include "driver/clusters/local_cluster.h"

#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "common/exit_codes.h"
#include "common/logging.h"
#include "common/os/modules.h"
#include "common/os/open_files.h"
#include "common/os/subprocess.h"
#include "common/rpc/rpc.h"
#include "driver/clusters/scale_socket.h"

namespace podring {
namespace {

constexpr std::chrono::seconds kExitGrace(2);

Event::Exited::Fate FateOf(const Exit& exit) {
  using Fate = Event::Exited::Fate;
  constexpr int kCannotExecute = 126;  // And 127, from a shell or the dynamic loader.
  if (exit.signal == SIGKILL || exit.signal == SIGTERM || exit.status == kTerminated ||
      exit.status == 0) {
    return Fate::kTakenAway;
  }
  const bool unusable = exit.status == kExecutorBadUsage || exit.status == kCannotExecute ||
                        exit.status == kCannotExecute + 1;
  return unusable ? Fate::kCannotStart : Fate::kCrashed;
}

class LocalCluster final : public Cluster {
 public:
  LocalCluster(const std::filesystem::path& program, std::string name, int executors,
               std::string job_id)
      : program_(ExecutorProgram(program)),
        name_(std::move(name)),
        first_executors_(executors),
        job_id_(std::move(job_id)) {}

  absl::Status Open(const AttachInfo& attach_info, Listener listener) override {
    ABSL_RETURN_IF_ERROR(CheckOpenFileLimit(first_executors_));
    attach_info_ = attach_info;
    environment_ = Overridden(OwnEnvironment(), {{kCredentialsVariable, attach_info.credentials},
                                                 {kJobIdVariable, job_id_}});
    listener_ = std::move(listener);
    return absl::OkStatus();
  }

  void Launch(int executor) override {
    std::erase_if(watchers_, [](const std::future<void>& watcher) {
      return watcher.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    // The job may have been scaled up.
    if (const absl::Status room = CheckOpenFileLimit(static_cast<int>(watchers_.size()) + 1);
        !room.ok()) {
      return CannotStart(executor, room);
    }
    std::vector<std::string> arguments = {program_, "--driver", attach_info_.driver_address, "--id",
                                          absl::StrCat(executor)};
    arguments.insert(arguments.end(), attach_info_.flags.begin(), attach_info_.flags.end());
    const absl::StatusOr<pid_t> started =
        Spawn(std::move(arguments), {.environment = environment_});
    if (!started.ok()) return CannotStart(executor, NoExecutorProgram(started.status()));
    const std::scoped_lock lock(mutex_);
    children_[executor] = *started;
    watchers_.push_back(
        std::async(std::launch::async, &LocalCluster::Watch, this, executor, *started));
  }

  void Remove(int executor) override {
    const std::scoped_lock lock(mutex_);
    if (const auto child = children_.find(executor); child != children_.end()) {
      kill(child->second, SIGKILL);
    }
  }

  void OfferScaling(Bounds bounds) override {
    if (!scaling_) {
      scaling_.emplace(name_,
                       [this](int executors) { listener_({.what = Event::Scale{executors}}); });
    }
    scaling_->SetBounds(bounds);
  }

  absl::Status ExplainAbsence(int executor) override {
    return absl::DeadlineExceededError(Describe(executor) + " did not start in time");
  }

  absl::Duration exit_latency() const override { return absl::Seconds(2); }

  void Stop() override {
    scaling_.reset();
    const auto deadline = std::chrono::steady_clock::now() + kExitGrace;
    for (const std::future<void>& watcher : watchers_) watcher.wait_until(deadline);
    {
      const std::scoped_lock lock(mutex_);
      for (const auto& [executor, pid] : children_) kill(pid, SIGKILL);
    }
    watchers_.clear();
  }

 private:
  void CannotStart(int executor, const absl::Status& cause) {
    listener_({.executor = executor,
               .what = Event::Exited{.cause = cause, .fate = Event::Exited::Fate::kCannotStart}});
  }

  void Watch(int executor, pid_t pid) {
    const Exit exit = AwaitExit(pid);
    {
      const std::scoped_lock lock(mutex_);
      children_.erase(executor);
    }
    waitpid(pid, nullptr, WNOHANG);
    const std::string message = absl::StrCat(Describe(executor), " ", exit.description);
    listener_(
        {.executor = executor,
         .what = Event::Exited{.cause = absl::UnavailableError(message), .fate = FateOf(exit)}});
  }

  std::filesystem::path program_;
  std::string name_;
  int first_executors_;
  std::string job_id_;
  AttachInfo attach_info_;
  Environment environment_;
  Listener listener_;
  std::optional<ScaleSocket> scaling_;

  std::mutex mutex_;
  std::map<int, pid_t> children_;  // None of them has been reaped, so their pids are still theirs.
  std::vector<std::future<void>> watchers_;
};

}  // namespace

std::string ExecutorProgram(const std::filesystem::path& program) {
  constexpr const char* kName = "podring-executor";
  if (!program.empty()) return program.has_parent_path() ? program : "." / program;
  std::error_code error;
  const std::filesystem::path beside =
      std::filesystem::read_symlink("/proc/self/exe", error).replace_filename(kName);
  const std::filesystem::path installed = InstallFolder() / "bin" / kName;
  return !exists(beside, error) && exists(installed, error) ? installed : beside;
}

absl::Status NoExecutorProgram(const absl::Status& error) {
  return absl::FailedPreconditionError(absl::StrCat(
      error.message(), absl::IsNotFound(error) ? "; build or install podring-executor there" : ""));
}

std::unique_ptr<Cluster> NewLocalCluster(const std::filesystem::path& program, std::string name,
                                         int executors, std::string job_id) {
  return std::make_unique<LocalCluster>(program, std::move(name), executors, std::move(job_id));
}

}  // namespace podring
