#include "driver/cli/submission/cluster_mode.h"

#include <absl/cleanup/cleanup.h>
#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdio>
#include <optional>
#include <set>
#include <utility>

#include "common/range.h"
#include "driver/cli/console/interrupts.h"
#include "driver/cli/console/outcome.h"
#include "k8s/job_list.h"
#include "k8s/log_relay.h"
#include "k8s/objects/objects.h"
#include "k8s/owner_job.h"
#include "k8s/permissions.h"
#include "k8s/pod_watcher.h"
#include "storage/storage.h"

namespace podring {
namespace {

namespace fs = std::filesystem;
using k8s::Json;

constexpr absl::Duration kLogGrace = absl::Seconds(10);

absl::Status Upload(const Submission& submission) {
  for (const auto& [path, contents] : submission.uploads) {
    std::error_code error;
    // The driver is another user.
    constexpr fs::perms kReadable =
        fs::perms::owner_all | fs::perms::group_read | fs::perms::others_read;
    fs::create_directory(submission.upload_folder, error);
    if (!error) {
      fs::permissions(submission.upload_folder,
                      kReadable | fs::perms::group_exec | fs::perms::others_exec, error);
    }
    if (!error) {
      ABSL_RETURN_IF_ERROR(storage::WriteFile(path.string(), contents));
      fs::permissions(path, kReadable, error);
    }
    if (error) {
      return absl::InvalidArgumentError(
          absl::StrCat("cannot write ", path.string(), ": ", error.message(),
                       "; --upload-path must be mounted here as it is in the driver's pod"));
    }
  }
  return absl::OkStatus();
}

class SubmittedJob {
 public:
  SubmittedJob(k8s::Client& client, const Submission& submission, const ContextOptions& context)
      : client_(client),
        submission_(submission),
        name_(submission.name.driver()),
        timeout_(absl::FromChrono(context.startup_timeout)),
        stop_(context.stop),
        owes_files_(!submission.stream.bytes.empty()) {}

  absl::Status Create() {
    ABSL_RETURN_IF_ERROR(client_.LocalAddress(stop_).status());
    if (owes_files_) {
      ABSL_RETURN_IF_ERROR(k8s::CheckMayAttach(client_, stop_));
    }
    const absl::StatusOr<Json> job = client_.Create(k8s::kJobs, submission_.job, stop_);
    may_exist_ = job.ok() || absl::IsCancelled(job.status());
    if (!job.ok()) return k8s::Refused("create Job " + name_, job.status());
    if (submission_.secret.is_null()) return absl::OkStatus();
    return k8s::Refused(
        "create Secret " + name_,
        client_.Create(k8s::kSecrets, k8s::OwnedBy(*job, submission_.secret), stop_).status());
  }

  // Returns the driver's state once it has run and ended. Or, with `until_delivered`, as soon as
  // it has its files.
  absl::StatusOr<k8s::PodState> Follow(bool until_delivered) {
    k8s::PodWatcher watcher(client_, absl::StrCat(k8s::kOwnerJobLabel, "=", name_));
    k8s::LogRelay log(client_);
    std::optional<k8s::PodState> ended;  // Of the last attempt, if there may be another.
    while (true) {
      if (absl::Status watching = watcher.AwaitChange(stop_); !watching.ok()) {
        lost_sight_ = started_ && !absl::IsCancelled(watching);
        return watching;
      }
      k8s::PodWatcher::States states = watcher.states();
      std::erase_if(states, [&](const auto& entry) { return past_pods_.contains(entry.first); });
      if (states.empty() && ended) {
        if (!IsRunning()) return *ended;
        continue;
      }
      if (states.empty()) {
        ABSL_RETURN_IF_ERROR(CheckPodless());
        continue;
      }
      const auto& [pod, state] = *states.begin();
      // Airflow's spark-submit hook looks for these words, and for "exit code".
      if (std::exchange(pod_, pod) != pod) spdlog::info("pod name: {}", pod);
      log.Follow(pod, state);
      started_ |= state.has_log;
      if (state.phase == k8s::PodState::Phase::kRunning) {
        ABSL_RETURN_IF_ERROR(DeliverFiles(pod, state));
      }
      if (owes_files_ && state.has_log) owes_files_ = !LogHasReceipt(pod, state);
      if (until_delivered && !owes_files_) return state;
      if (state.phase == k8s::PodState::Phase::kEnded) {
        const bool may_restart = k8s::At(submission_.job, {"spec", "backoffLimit"}) != 0 &&
                                 (state.has_log || absl::IsUnavailable(state.problem)) &&
                                 state.exit_code.value_or(kBadInput + 1) > kBadInput;
        if (!state.has_log && !may_restart) return state.problem;
        log.Drain(kLogGrace);
        if (!may_restart) return state;
        spdlog::warn("the driver in pod {} was stopped; waiting for its Job to start another", pod);
        past_pods_.insert(pod);
        ended = state;
        continue;
      }
      if (!state.has_log && watcher.Stalled(pod, timeout_)) {
        return k8s::LatePod(pod, state, k8s::EventsOf(client_, pod, stop_));
      }
    }
  }

  // Whether Follow failed only because this process can no longer watch a driver that has started,
  // as when its login expires.
  bool lost_sight() const { return lost_sight_; }

  // Whether the driver cannot do without this process yet.
  bool owes_files() const { return owes_files_; }

  void Delete() const {
    if (may_exist_) k8s::DeleteOnExit(client_, k8s::kJobs, name_);
  }

 private:
  // Each pod gets them once, unless an earlier one has kept a spare copy.
  absl::Status DeliverFiles(const std::string& pod, const k8s::PodState& state) {
    const FileStream& stream = submission_.stream;
    if (stream.bytes.empty() || (!owes_files_ && !stream.spare_folder.empty()) ||
        std::exchange(fed_pod_, pod) == pod) {
      return absl::OkStatus();
    }
    spdlog::info("sending {} MiB of files to pod {}", CeilDiv(std::ssize(stream.bytes), 1 << 20),
                 pod);
    absl::Status sent =
        k8s::Refused("send the files to pod " + pod, client_.Attach({.pod = pod,
                                                                     .container = state.container,
                                                                     .input = stream.bytes,
                                                                     .receipt = stream.sha256},
                                                                    stop_));
    if (sent.ok()) owes_files_ = false;
    if (sent.ok() || absl::IsCancelled(sent) || absl::IsPermissionDenied(sent)) return sent;
    // The pod may have ended, or only its receipt was lost. Or else it ends for want of the files.
    spdlog::warn("{}", sent.message());
    return absl::OkStatus();
  }

  // The connection that carried the files may have broken off before their receipt.
  bool LogHasReceipt(const std::string& pod, const k8s::PodState& state) {
    bool found = false;
    const auto search = [&](std::string_view line) {
      found |= absl::StrContains(line, submission_.stream.sha256);
    };
    client_.ReadLog({.pod = pod, .container = state.container}, search, stop_).IgnoreError();
    return found;
  }

  // An API server that is away gets the benefit of the doubt.
  bool IsRunning() {
    const absl::StatusOr<Json> job = client_.Get(k8s::kJobs, name_, stop_);
    return job.ok() ? !k8s::FoundJob{.driver = *job}.finished() : !absl::IsNotFound(job.status());
  }

  absl::Status CheckPodless() {
    if (absl::Now() - podless_since_ < absl::Seconds(1)) return absl::OkStatus();
    const absl::StatusOr<Json> job = client_.Get(k8s::kJobs, name_, stop_);
    if (absl::IsNotFound(job.status())) {
      return absl::UnavailableError("Job " + name_ + " was deleted; run the job again");
    }
    if (job.ok() && k8s::At(*job, {"spec", "suspend"}) == true) {
      if (!std::exchange(queued_, true)) spdlog::info("waiting for the queue to admit the driver");
      podless_since_ = absl::Now();
      return absl::OkStatus();
    }

    // When the Job's controller is refused its pod, only an event says so. A refusal that has no
    // known fix may be a webhook's bad moment, and the controller tries again.
    const std::string warning = k8s::LastWarning(k8s::EventsOf(client_, name_, stop_));
    absl::Status refusal = k8s::Refused(
        "create the pod of Job " + name_,
        absl::UnknownError(warning.empty() ? "the Job controller does not act" : warning));
    const bool may_pass = absl::IsUnknown(refusal) && absl::Now() - podless_since_ < timeout_;
    return may_pass ? absl::OkStatus() : std::move(refusal);
  }

  k8s::Client& client_;
  const Submission& submission_;
  std::string name_;
  absl::Duration timeout_;
  std::stop_token stop_;
  bool owes_files_;
  std::string fed_pod_;
  bool may_exist_ = false;
  bool started_ = false;
  bool lost_sight_ = false;
  absl::Time podless_since_ = absl::Now();
  bool queued_ = false;
  std::string pod_;
  std::set<std::string> past_pods_;
};

int Report(const std::string& job, const k8s::PodState& driver) {
  const int code = driver.exit_code.value_or(kJobFailed);
  // podring's own failures are explained in the log above.
  if (!driver.exit_code || code > kBadInput) Fail(driver.problem);
  LogJobEnd(job, code);
  return code;
}

absl::StatusOr<int> Submit(const LaunchOptions& launch, const Submission& submission) {
  if (!submission.bad_paths.empty()) return submission.bad_paths.front();
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<k8s::Client> client,
                        k8s::Client::Create(launch.deployment.access));
  absl::Cleanup remove_uploads = [&] {
    std::error_code ignored;
    if (!submission.uploads.empty()) fs::remove_all(submission.upload_folder, ignored);
  };
  ABSL_RETURN_IF_ERROR(Upload(submission));

  SubmittedJob job(*client, submission, launch.context);
  absl::Cleanup delete_job = [&] { job.Delete(); };
  ABSL_RETURN_IF_ERROR(job.Create());
  spdlog::info("submitted Job {} in namespace {}", submission.name.driver(), client->name_space());
  const auto detach = [&] {
    std::move(delete_job).Cancel();
    std::move(remove_uploads).Cancel();
  };
  const std::string& id = submission.name.id;
  absl::StatusOr<k8s::PodState> driver = k8s::PodState();
  if (!launch.detach || job.owes_files()) driver = job.Follow(/*until_delivered=*/launch.detach);
  if (launch.detach && !job.owes_files()) {
    std::puts(id.c_str());
    detach();
    return kSucceeded;
  }
  if (driver.ok()) {
    std::move(delete_job).Cancel();
    return Report(id, *driver);
  }
  // A closed terminal or a restarted scheduler says nothing about the job. Only Ctrl-C does.
  const bool told_to_end = ReceivedSignal() == SIGTERM || ReceivedSignal() == SIGHUP;
  if (job.owes_files() || (!told_to_end && !job.lost_sight())) return driver.status();
  detach();
  spdlog::info(
      "job {0} goes on; follow it with `podring logs --namespace {1} --follow {0}`, or end it with "
      "`podring kill --namespace {1} {0}`",
      id, client->name_space());
  if (told_to_end) return kJobFailed;
  return driver.status();
}

}  // namespace

int RunInCluster(const Launcher& launcher, const DriverCommand& driver_command) {
  const absl::StatusOr<Submission> submission = PlanSubmission(launcher, driver_command);
  if (!submission.ok()) return RefuseOrFail(submission.status());
  const absl::StatusOr<int> code = Submit(launcher.options(), *submission);
  return code.ok() ? *code : RefuseOrFail(code.status());
}

}  // namespace podring
