#include "driver/cli/commands/manage.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdio>
#include <future>
#include <thread>
#include <utility>
#include <vector>

#include "common/os/sleep.h"
#include "driver/cli/commands/status_report.h"
#include "driver/clusters/launcher.h"
#include "k8s/diagnosis.h"
#include "k8s/job_list.h"
#include "k8s/job_status.h"
#include "k8s/objects/names.h"
#include "k8s/pod_watcher.h"

namespace podring {
namespace {

using k8s::FoundJob;
using k8s::Json;
using k8s::PodState;

std::string NameOf(const Json& object) { return k8s::TextAt(object, {"metadata", "name"}); }

absl::Status PrintStatus(k8s::Client& client, const std::vector<FoundJob>& jobs, bool json) {
  std::vector<ListedJob> listed;
  for (const FoundJob& job : jobs) {
    ABSL_ASSIGN_OR_RETURN(k8s::JobStatus status, k8s::ReadJobStatus(client, job, {}));
    listed.push_back({.job = job, .status = std::move(status)});
  }
  absl::PrintF("%s", json ? StatusJson(listed) : StatusText(listed));
  return absl::OkStatus();
}

// Returns the exit code of the newest job that has a driver's Job.
absl::StatusOr<int> Wait(k8s::Client& client, std::vector<FoundJob> jobs, absl::Duration timeout) {
  const std::string newest = jobs.back().id();
  std::erase_if(jobs, [](const FoundJob& job) { return job.driver.is_null(); });
  if (jobs.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the driver of job ", newest, " is in no Job with the label ", k8s::kRoleLabel,
        "=driver, so the cluster will not know its exit code; wait for the driver's process, or "
        "use --deploy-mode cluster"));
  }
  const std::string id = jobs.back().id();
  std::stop_source deadline;
  std::jthread timer;
  if (timeout != absl::InfiniteDuration()) {
    timer = std::jthread([&](const std::stop_token& done) {
      if (Sleep(timeout, done)) deadline.request_stop();
    });
  }
  const absl::StatusOr<k8s::JobStatus> end =
      k8s::AwaitJob(client, jobs.back(), deadline.get_token());
  if (absl::IsCancelled(end.status())) {
    Fail(absl::DeadlineExceededError(absl::StrCat("job ", id, " has not ended in ",
                                                  absl::FormatDuration(timeout),
                                                  ", and goes on; see `podring status`")));
    return kWaitTimedOut;
  }
  ABSL_RETURN_IF_ERROR(end.status());
  const int code = end->exit_code.value_or(kJobFailed);
  if (code != kSucceeded) Fail(absl::UnknownError(end->error));
  LogJobEnd(id, code);
  return code;
}

// A job that was just submitted has no log to follow yet.
absl::Status AwaitDriver(k8s::Client& client, const FoundJob& job, absl::Duration timeout) {
  k8s::PodWatcher watcher(client, absl::StrCat(k8s::kOwnerJobLabel, "=", job.root_name()));
  for (const absl::Time deadline = absl::Now() + timeout; absl::Now() < deadline;) {
    ABSL_RETURN_IF_ERROR(watcher.AwaitChange({}));
    for (const auto& [pod, state] : watcher.states()) {
      if (state.has_log) return absl::OkStatus();
      if (state.phase == PodState::Phase::kEnded) return state.problem;
    }
  }
  return absl::OkStatus();
}

// A driver's log includes its executors'. In client mode only theirs are in the cluster.
absl::Status PrintLogs(k8s::Client& client, const FoundJob& job, const ManageCommand& command) {
  if (command.follow && !job.driver.is_null() && !job.finished()) {
    ABSL_RETURN_IF_ERROR(
        AwaitDriver(client, job, absl::FromChrono(command.launch.context.startup_timeout)));
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<Json> pods, k8s::PodsOf(client, job, {}));
  const auto print = [](std::string_view line) {
    absl::PrintF("%s", absl::StrCat(line, "\n"));
    std::fflush(stdout);
  };
  std::vector<std::future<absl::Status>> readers;
  for (const Json& pod : pods) {
    const PodState state = k8s::ReadPod(pod);
    const bool executor = k8s::TextAt(pod, {"metadata", "labels", k8s::kRoleLabel}) == "executor";
    if (!state.has_log || (executor && !job.driver.is_null())) continue;
    const k8s::LogRequest request = {
        .pod = NameOf(pod), .container = state.container, .follow = command.follow};
    readers.push_back(
        std::async(command.follow ? std::launch::async : std::launch::deferred, [&, request] {
          return k8s::Refused("read the log of pod " + request.pod,
                              client.ReadLog(request, print, {}));
        }));
  }
  if (readers.empty()) {
    return absl::UnavailableError(
        absl::StrCat("job ", job.id(), " has no pod that has started; see `podring status`"));
  }
  absl::Status status;
  for (std::future<absl::Status>& reader : readers) status.Update(reader.get());
  return status;
}

absl::Status Kill(k8s::Client& client, std::vector<FoundJob> jobs, const std::string& pattern) {
  if (!pattern.ends_with('*')) {
    if (!std::ranges::all_of(jobs, &FoundJob::finished)) {
      std::erase_if(jobs, [](const FoundJob& job) { return job.finished(); });
    }
    if (jobs.size() > 1) {
      const std::string ids = absl::StrJoin(
          jobs, ", ", [](std::string* out, const FoundJob& job) { out->append(job.root_name()); });
      return absl::InvalidArgumentError(absl::StrCat("several jobs are named '", pattern,
                                                     "'; choose one of ", ids,
                                                     ", or end the name with *"));
    }
  }
  for (const FoundJob& job : jobs) {
    ABSL_RETURN_IF_ERROR(k8s::Refused("delete Job " + job.root_name(),
                                      client.Delete(k8s::kJobs, job.root_name(), {})));
    // Executors that are to be kept have no owner.
    ABSL_ASSIGN_OR_RETURN(const std::vector<Json> pods, k8s::PodsOf(client, job, {}));
    for (const Json& pod : pods) {
      if (k8s::At(pod, {"metadata"}).contains("ownerReferences")) continue;
      ABSL_RETURN_IF_ERROR(
          k8s::Refused("delete pod " + NameOf(pod), client.Delete(k8s::kPods, NameOf(pod), {})));
    }
    spdlog::info("deleted Job {}", job.root_name());
  }
  return absl::OkStatus();
}

absl::StatusOr<int> CarryOut(const ManageCommand& command) {
  using Verb = ManageCommand::Verb;
  ABSL_ASSIGN_OR_RETURN(const k8s::Access access,
                        AccessFor(command.launch.context.master, command.launch.deployment.access));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<k8s::Client> client, k8s::Client::Create(access));
  ABSL_RETURN_IF_ERROR(client->LocalAddress({}).status());
  ABSL_ASSIGN_OR_RETURN(const std::vector<FoundJob> jobs, k8s::FindJobs(*client, command.job, {}));
  if (jobs.empty()) {
    const std::string none =
        absl::StrCat("no job in namespace ", client->name_space(), " matches '", command.job, "'");
    if (command.verb == Verb::kWait || (command.must_match && !command.job.ends_with('*'))) {
      return absl::NotFoundError(none + "; `podring status` lists them");
    }
    spdlog::info("{}", none);
    if (!command.json) return kSucceeded;
  }
  if (command.verb == Verb::kWait) return Wait(*client, jobs, command.timeout);
  ABSL_RETURN_IF_ERROR(command.verb == Verb::kStatus ? PrintStatus(*client, jobs, command.json)
                       : command.verb == Verb::kLogs ? PrintLogs(*client, jobs.back(), command)
                                                     : Kill(*client, jobs, command.job));
  return kSucceeded;
}

}  // namespace

int Manage(const ManageCommand& command) {
  const absl::StatusOr<int> code = CarryOut(command);
  if (code.ok()) return *code;
  const int failure = RefuseOrFail(code.status());
  return command.verb == ManageCommand::Verb::kWait ? kWaitFailed : failure;
}

}  // namespace podring
