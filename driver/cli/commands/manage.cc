#include "driver/cli/commands/manage.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdio>
#include <future>
#include <vector>

#include "driver/clusters/launcher.h"
#include "k8s/diagnosis.h"
#include "k8s/job_list.h"
#include "k8s/objects/names.h"
#include "k8s/pod_watcher.h"

namespace podring {
namespace {

using k8s::FoundJob;
using k8s::Json;
using k8s::PodState;

std::string NameOf(const Json& object) { return k8s::TextAt(object, {"metadata", "name"}); }

std::string Describe(const PodState& pod) {
  if (pod.exit_code == 0) return "succeeded";
  if (!pod.problem.ok()) return std::string(pod.problem.message());
  if (pod.phase == PodState::Phase::kQueued) return "queued";
  return pod.phase == PodState::Phase::kRunning ? "running" : "starting";
}

absl::Status PrintStatus(k8s::Client& client, const std::vector<FoundJob>& jobs) {
  for (const FoundJob& job : jobs) {
    absl::PrintF("%s  %s  created %s  name %s\n", job.id(), job.outcome(),
                 k8s::TextAt(job.root(), {"metadata", "creationTimestamp"}),
                 Json(job.name()).dump());
    ABSL_ASSIGN_OR_RETURN(const std::vector<Json> pods, k8s::PodsOf(client, job, {}));
    for (const Json& pod : pods) {
      absl::PrintF("  %s  %s\n", NameOf(pod), Describe(k8s::ReadPod(pod)));
    }
  }
  return absl::OkStatus();
}

// A job that was just submitted has no log to follow yet.
absl::Status AwaitDriver(k8s::Client& client, const FoundJob& job, absl::Duration timeout) {
  k8s::PodWatcher watcher(client, absl::StrCat(k8s::kOwnerJobLabel, "=", job.id()));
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
          jobs, ", ", [](std::string* out, const FoundJob& job) { out->append(job.id()); });
      return absl::InvalidArgumentError(absl::StrCat("several jobs are named '", pattern,
                                                     "'; choose one of ", ids,
                                                     ", or end the name with *"));
    }
  }
  for (const FoundJob& job : jobs) {
    ABSL_RETURN_IF_ERROR(
        k8s::Refused("delete Job " + job.id(), client.Delete(k8s::kJobs, job.id(), {})));
    // Executors that are to be kept have no owner.
    ABSL_ASSIGN_OR_RETURN(const std::vector<Json> pods, k8s::PodsOf(client, job, {}));
    for (const Json& pod : pods) {
      if (k8s::At(pod, {"metadata"}).contains("ownerReferences")) continue;
      ABSL_RETURN_IF_ERROR(
          k8s::Refused("delete pod " + NameOf(pod), client.Delete(k8s::kPods, NameOf(pod), {})));
    }
    spdlog::info("deleted Job {}", job.id());
  }
  return absl::OkStatus();
}

absl::Status CarryOut(const ManageCommand& command) {
  ABSL_ASSIGN_OR_RETURN(const k8s::Access access,
                        AccessFor(command.launch.context.master, command.launch.deployment.access));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<k8s::Client> client, k8s::Client::Create(access));
  ABSL_RETURN_IF_ERROR(client->LocalAddress({}).status());
  ABSL_ASSIGN_OR_RETURN(const std::vector<FoundJob> jobs, k8s::FindJobs(*client, command.job, {}));
  if (jobs.empty()) {
    const std::string none =
        absl::StrCat("no job in namespace ", client->name_space(), " matches '", command.job, "'");
    if (command.must_match && !command.job.ends_with('*')) {
      return absl::NotFoundError(none + "; `podring status` lists them");
    }
    spdlog::info("{}", none);
    return absl::OkStatus();
  }
  if (command.verb == ManageCommand::Verb::kStatus) return PrintStatus(*client, jobs);
  if (command.verb == ManageCommand::Verb::kLogs) return PrintLogs(*client, jobs.back(), command);
  return Kill(*client, jobs, command.job);
}

}  // namespace

ExitCode Manage(const ManageCommand& command) {
  const absl::Status status = CarryOut(command);
  return status.ok() ? kSucceeded : RefuseOrFail(status);
}

}  // namespace podring
