#include "k8s/job_status.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include <utility>

#include "k8s/objects/names.h"
#include "k8s/pod_watcher.h"

namespace podring::k8s {
namespace {

using State = JobStatus::State;

// How long a job may be pending before the user hears why.
constexpr absl::Duration kQuietPending = absl::Seconds(10);

// Only its node can report a pod's end, and the Job waits for that.
bool IsLingering(const JobStatus::Pod* pod) {
  return pod != nullptr && pod->state.terminating && pod->state.phase != PodState::Phase::kEnded;
}

std::string LingeringPod(const JobStatus::Pod& pod) {
  return absl::StrCat("pod ", pod.name, " is still terminating on node ", pod.node,
                      "; if that node is lost for good, delete the Node");
}

// Whether the failed Job has had a later pod, which has been deleted since.
bool WasReplaced(const JobStatus::Pod& pod, const FoundJob& job) {
  // The message of this reason names the last pod.
  if (TextAt(job.ending(), {"reason"}) == "PodFailurePolicy") {
    return !absl::StrContains(TextAt(job.ending(), {"message"}), pod.name);
  }
  // Times in RFC 3339 sort as text.
  return pod.created < TextAt(job.root(), {"metadata", "annotations", kFailedPodAnnotation});
}

// `driver` is the newest pod that the Job still has, or null.
void ReadFailure(const FoundJob& job, const JobStatus::Pod* driver, JobStatus& status) {
  const Json& ending = job.ending();
  status.exit_code = 1;
  status.error = absl::StrCat("Job ", job.root_name(), " failed (", TextAt(ending, {"reason"}),
                              ": ", TextAt(ending, {"message"}), ")");
  const bool late = TextAt(ending, {"reason"}) == "DeadlineExceeded";
  if (late) absl::StrAppend(&status.error, "; raise its activeDeadlineSeconds");
  if (IsLingering(driver)) absl::StrAppend(&status.error, " (", LingeringPod(*driver), ")");
  if (late || IsLingering(driver)) return;
  const PodState* last = driver != nullptr && !WasReplaced(*driver, job) ? &driver->state : nullptr;
  if (last != nullptr && last->phase == PodState::Phase::kEnded && last->exit_code != 0) {
    status.exit_code = last->exit_code.value_or(1);
    // A process that a signal has ended has not said why.
    const bool explained = status.exit_code < 128 && !last->last_words.empty();
    status.error = explained ? last->last_words : std::string(last->problem.message());
    return;
  }
  const Json& annotations = At(job.root(), {"metadata", "annotations"});
  if (int code = 0; absl::SimpleAtoi(TextAt(annotations, {kExitCodeAnnotation}), &code)) {
    status.exit_code = code;
    status.error = TextAt(annotations, {kErrorAnnotation});
  }
}

// Only events tell of a pod that was refused, or of a volume that cannot be mounted.
std::string WhyPending(Client& client, const FoundJob& job, const JobStatus::Pod* driver,
                       const std::stop_token& stop) {
  if (IsLingering(driver)) return LingeringPod(*driver);
  if (driver != nullptr && !driver->state.problem.ok()) {
    return std::string(driver->state.problem.message());
  }
  return LastWarning(EventsOf(client, driver != nullptr ? driver->name : job.root_name(), stop));
}

// PodWatcher has given up on it, though the cluster never will.
bool CannotStart(const PodState& pod) {
  return pod.phase == PodState::Phase::kEnded && !pod.has_log &&
         pod.patience != absl::InfiniteDuration();
}

}  // namespace

absl::StatusOr<JobStatus> ReadJobStatus(Client& client, const FoundJob& job,
                                        const std::stop_token& stop) {
  JobStatus status;
  ABSL_ASSIGN_OR_RETURN(const std::vector<Json> pods, PodsOf(client, job, stop));
  for (const Json& pod : pods) {
    status.pods.push_back(
        {.name = TextAt(pod, {"metadata", "name"}),
         .is_executor = TextAt(pod, {"metadata", "labels", kRoleLabel}) == "executor",
         .created = TextAt(pod, {"metadata", "creationTimestamp"}),
         .node = TextAt(pod, {"spec", "nodeName"}),
         .state = ReadPod(pod)});
  }
  const JobStatus::Pod* driver = nullptr;
  for (const JobStatus::Pod& pod : status.pods) {
    if (!pod.is_executor) driver = &pod;
  }

  if (TextAt(job.ending(), {"type"}) == "Complete") {
    status.state = State::kSucceeded;
    status.exit_code = 0;
  } else if (job.finished()) {
    status.state = State::kFailed;
    ReadFailure(job, driver, status);
  } else if (job.driver.is_null() ||
             (driver != nullptr && driver->state.has_log && !IsLingering(driver))) {
    status.state = State::kRunning;
  } else {
    status.error = WhyPending(client, job, driver, stop);
  }
  return status;
}

absl::StatusOr<JobStatus> AwaitJob(Client& client, FoundJob job, const std::stop_token& stop) {
  const std::string name = job.root_name();
  const std::string uid = TextAt(job.driver, {"metadata", "uid"});
  PodWatcher watcher(client, absl::StrCat(kOwnerJobLabel, "=", name));
  absl::Time explain_at = absl::Now() + kQuietPending;
  while (true) {
    if (job.finished()) {
      absl::StatusOr<JobStatus> status = ReadJobStatus(client, job, stop);
      if (!absl::IsUnavailable(status.status())) return status;
    }
    ABSL_RETURN_IF_ERROR(watcher.AwaitChange(stop));
    bool running = false;
    for (const auto& [pod, state] : watcher.states()) {
      if (CannotStart(state)) {
        return JobStatus{
            .state = State::kFailed, .exit_code = 2, .error = std::string(state.problem.message())};
      }
      running |= state.phase == PodState::Phase::kRunning && !state.terminating;
    }
    if (running) explain_at = absl::Now() + kQuietPending;
    if (running || job.finished()) continue;

    absl::StatusOr<Json> now = client.Get(kJobs, name, stop);
    if (absl::IsUnavailable(now.status())) continue;
    if (now.ok() ? TextAt(*now, {"metadata", "uid"}) != uid : absl::IsNotFound(now.status())) {
      return absl::AbortedError("Job " + name + " was deleted before its end was seen");
    }
    if (!now.ok()) return Refused("read Job " + name, now.status());
    job.driver = *std::move(now);
    if (absl::Now() < explain_at) continue;
    explain_at = absl::InfiniteFuture();
    const JobStatus status = ReadJobStatus(client, job, stop).value_or(JobStatus());
    if (status.state == State::kPending && !status.error.empty()) {
      spdlog::warn("still waiting: {}", status.error);
    }
  }
}

}  // namespace podring::k8s
