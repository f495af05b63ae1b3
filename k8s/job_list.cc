#include "k8s/job_list.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <utility>

#include "k8s/diagnosis.h"
#include "k8s/objects/names.h"

namespace podring::k8s {
namespace {

std::string Label(const Json& object, const char* key) {
  return TextAt(object, {"metadata", "labels", key});
}

std::string CreationTime(const Json& object) {
  return TextAt(object, {"metadata", "creationTimestamp"});
}

std::string CronJobOf(const Json& job) {
  for (const Json& owner : At(job, {"metadata", "ownerReferences"})) {
    if (TextAt(owner, {"kind"}) == "CronJob") return TextAt(owner, {"name"});
  }
  return "";
}

bool Identifies(const FoundJob& job, std::string_view pattern) {
  return pattern == job.id() || pattern == job.root_name();
}

bool Matches(const FoundJob& job, std::string_view pattern) {
  constexpr size_t kPodSuffix = std::string_view("-abcde").size();
  const std::string root = job.root_name();
  if (absl::ConsumeSuffix(&pattern, "*")) {
    return root.starts_with(pattern) || job.name().starts_with(pattern);
  }
  const bool names_pod = !job.driver.is_null() && pattern.size() == root.size() + kPodSuffix &&
                         pattern.starts_with(root + "-");
  return names_pod || pattern == job.name() || pattern == CronJobOf(job.root());
}

}  // namespace

// As the driver finds it in its own pod.
std::string FoundJob::id() const {
  const std::string label =
      Label(driver.is_null() ? owner_job : At(driver, {"spec", "template"}), kJobLabel);
  return label.empty() ? root_name() : label;
}

std::string FoundJob::name() const {
  std::string name = TextAt(root(), {"metadata", "annotations", kNameAnnotation});
  if (name.empty()) name = CronJobOf(root());
  return name.empty() ? root_name() : name;
}

const Json& FoundJob::ending() const {
  static const Json none;
  for (const Json& condition : At(root(), {"status", "conditions"})) {
    const std::string type = TextAt(condition, {"type"});
    const bool ends = type == "Complete" || type == "Failed" || type == "FailureTarget";
    if (ends && TextAt(condition, {"status"}) == "True") return condition;
  }
  return none;
}

absl::StatusOr<std::vector<FoundJob>> FindJobs(Client& client, std::string_view pattern,
                                               const std::stop_token& stop) {
  absl::StatusOr<std::vector<Json>> listed = client.List(kJobs, {.labels = kRoleLabel}, stop);
  if (!listed.ok()) return Refused("list jobs", listed.status());
  std::ranges::stable_sort(*listed, {}, CreationTime);
  std::vector<FoundJob> jobs;
  for (const Json& job : *listed) {
    if (Label(job, kRoleLabel) == "driver") jobs.push_back({.driver = job});
  }
  for (const Json& job : *listed) {
    if (Label(job, kRoleLabel) != "anchor") continue;
    const auto own = std::ranges::find_if(jobs, [&](const FoundJob& other) {
      return !other.driver.is_null() && other.id() == Label(job, kJobLabel);
    });
    (own == jobs.end() ? jobs.emplace_back() : *own).owner_job = job;
  }

  const bool identified =
      std::ranges::any_of(jobs, [&](const FoundJob& job) { return Identifies(job, pattern); });
  std::erase_if(jobs, [&](const FoundJob& job) {
    return !(identified ? Identifies(job, pattern) : Matches(job, pattern));
  });
  std::ranges::stable_sort(jobs, {}, [](const FoundJob& job) { return CreationTime(job.root()); });
  return jobs;
}

absl::StatusOr<std::vector<Json>> PodsOf(Client& client, const FoundJob& job,
                                         const std::stop_token& stop) {
  const auto list = [&](const std::string& labels) -> absl::StatusOr<std::vector<Json>> {
    absl::StatusOr<std::vector<Json>> listed = client.List(kPods, {.labels = labels}, stop);
    return listed.ok() ? listed : Refused("list the job's pods", listed.status());
  };
  std::vector<Json> pods;
  if (!job.driver.is_null()) {
    ABSL_ASSIGN_OR_RETURN(pods, list(absl::StrCat(kOwnerJobLabel, "=", job.root_name())));
    std::ranges::stable_sort(pods, {}, CreationTime);
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<Json> executors,
                        list(job.driver.is_null() ? ExecutorsWith(kAttemptLabel, job.root_name())
                                                  : ExecutorsWith(kJobLabel, job.id())));
  // They come sorted as text, which has executor 10 before executor 2.
  std::ranges::stable_sort(
      executors, {}, [](const Json& pod) { return TextAt(pod, {"metadata", "name"}).size(); });
  std::ranges::move(executors, std::back_inserter(pods));
  return pods;
}

}  // namespace podring::k8s
