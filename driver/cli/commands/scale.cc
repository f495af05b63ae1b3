#include "driver/cli/commands/scale.h"

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include <vector>

#include "common/text/counted.h"
#include "driver/clusters/launcher.h"
#include "driver/clusters/scale_socket.h"
#include "k8s/diagnosis.h"
#include "k8s/job_list.h"
#include "k8s/objects/names.h"

namespace podring {
namespace {

absl::Status SeveralJobs(const std::string& name, const std::vector<std::string>& ids) {
  return absl::InvalidArgumentError(absl::StrCat("several jobs are named '", name,
                                                 "'; choose one of ", absl::StrJoin(ids, ", ")));
}

absl::Status ScaleOnThisMachine(const std::vector<LocalJob>& jobs, const ScaleCommand& command) {
  if (jobs.size() == 1) return ScaleLocalJob(jobs.front(), command.executors);
  if (jobs.empty()) {
    return absl::NotFoundError(absl::StrCat("no job on this machine is training as '", command.job,
                                            "'; give its --name or its driver's process id"));
  }
  std::vector<std::string> pids;
  pids.reserve(jobs.size());
  for (const LocalJob& job : jobs) pids.push_back(absl::StrCat(job.pid));
  return SeveralJobs(command.job, pids);
}

// The driver watches its owner Job, where it has also said what it will accept.
absl::Status ScaleOnKubernetes(const ScaleCommand& command) {
  const std::string master = command.master_given ? command.launch.context.master : "k8s";
  ABSL_ASSIGN_OR_RETURN(const k8s::Access access,
                        AccessFor(master, command.launch.deployment.access));
  const absl::StatusOr<std::unique_ptr<k8s::Client>> made = k8s::Client::Create(access);
  if (!made.ok()) return command.master_given ? made.status() : ScaleOnThisMachine({}, command);
  k8s::Client& client = **made;
  ABSL_RETURN_IF_ERROR(client.LocalAddress({}).status());
  ABSL_ASSIGN_OR_RETURN(std::vector<k8s::FoundJob> jobs, k8s::FindJobs(client, command.job, {}));
  std::erase_if(jobs, [](const k8s::FoundJob& job) { return job.finished(); });
  if (jobs.empty()) {
    return absl::NotFoundError(absl::StrCat("no job that runs in namespace ", client.name_space(),
                                            " matches '", command.job,
                                            "'; `podring status` lists them"));
  }
  if (jobs.size() > 1) {
    std::vector<std::string> ids(jobs.size());
    std::ranges::transform(jobs, ids.begin(), &k8s::FoundJob::root_name);
    return SeveralJobs(command.job, ids);
  }

  const k8s::Json& owner_job = jobs.front().owner_job;
  const auto read = [&](const char* annotation, int& value) {
    return absl::SimpleAtoi(k8s::TextAt(owner_job, {"metadata", "annotations", annotation}),
                            &value);
  };
  Cluster::Bounds bounds;
  if (!read(k8s::kLeastAnnotation, bounds.least) || !read(k8s::kMostAnnotation, bounds.most)) {
    return absl::FailedPreconditionError(
        absl::StrCat("job ", jobs.front().id(), " is not training; try again once it is"));
  }
  ABSL_RETURN_IF_ERROR(CheckScale(command.executors, bounds));
  const std::string name = k8s::TextAt(owner_job, {"metadata", "name"});
  k8s::Json patch;
  patch["metadata"]["annotations"][k8s::kScaleAnnotation] = absl::StrCat(command.executors);
  patch["metadata"]["annotations"][k8s::kScaledAtAnnotation] = absl::FormatTime(absl::Now());
  return k8s::Refused("change Job " + name, client.MergePatch(k8s::kJobs, name, patch, {}));
}

}  // namespace

ExitCode Scale(const ScaleCommand& command) {
  const bool only_here = command.master_given && command.launch.context.master == "local";
  std::vector<LocalJob> here;
  if (only_here || !command.master_given) here = FindLocalJobs();
  std::erase_if(here, [&](const LocalJob& job) {
    return job.name != command.job && absl::StrCat(job.pid) != command.job;
  });
  const absl::Status status =
      only_here || !here.empty() ? ScaleOnThisMachine(here, command) : ScaleOnKubernetes(command);
  if (!status.ok()) return RefuseOrFail(status);
  spdlog::info("asked job {} for {}", command.job, Counted(command.executors, "executor"));
  return kSucceeded;
}

}  // namespace podring
