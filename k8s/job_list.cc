#include "k8s/job_list.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <map>
#include <utility>

#include "k8s/diagnosis.h"
#include "k8s/objects/names.h"

namespace podring::k8s {
namespace {

std::string Label(const Json& object, const char* key) {
  return TextAt(object, {"metadata", "labels", key});
}

bool Matches(const FoundJob& job, std::string_view pattern) {
  constexpr size_t kPodSuffix = std::string_view("-abcde").size();
  const std::string id = job.id();
  if (absl::ConsumeSuffix(&pattern, "*")) {
    return id.starts_with(pattern) || job.name().starts_with(pattern);
  }
  const bool names_pod = !job.driver.is_null() && pattern.size() == id.size() + kPodSuffix &&
                         pattern.starts_with(id + "-");
  return names_pod || pattern == id || pattern == job.name() ||
         pattern == Label(job.root(), kJobLabel);
}

}  // namespace

std::string FoundJob::name() const {
  const std::string given = TextAt(root(), {"metadata", "annotations", kNameAnnotation});
  return given.empty() ? id() : given;
}

std::string_view FoundJob::outcome() const {
  for (const Json& condition : At(root(), {"status", "conditions"})) {
    if (TextAt(condition, {"status"}) != "True") continue;
    if (TextAt(condition, {"type"}) == "Complete") return "Succeeded";
    if (TextAt(condition, {"type"}) == "Failed") return "Failed";
  }
  return "Running";
}

absl::StatusOr<std::vector<FoundJob>> FindJobs(Client& client, std::string_view pattern,
                                               const std::stop_token& stop) {
  const absl::StatusOr<std::vector<Json>> listed = client.List(kJobs, {.labels = kRoleLabel}, stop);
  if (!listed.ok()) return Refused("list jobs", listed.status());
  std::map<std::string, FoundJob> by_root;
  for (const Json& job : *listed) {
    if (Label(job, kRoleLabel) == "driver") by_root[TextAt(job, {"metadata", "name"})].driver = job;
  }
  for (const Json& job : *listed) {
    if (Label(job, kRoleLabel) != "anchor") continue;
    const std::string driver = Label(job, kDriverLabel);
    by_root[by_root.contains(driver) ? driver : TextAt(job, {"metadata", "name"})].owner_job = job;
  }

  std::vector<FoundJob> found;
  for (auto& [name, job] : by_root) {
    if (Matches(job, pattern)) found.push_back(std::move(job));
  }
  std::ranges::stable_sort(found, {}, [](const FoundJob& job) {
    return TextAt(job.root(), {"metadata", "creationTimestamp"});
  });
  return found;
}

absl::StatusOr<std::vector<Json>> PodsOf(Client& client, const FoundJob& job,
                                         const std::stop_token& stop) {
  std::vector<std::string> selectors;
  if (!job.driver.is_null()) selectors.push_back(absl::StrCat(kOwnerJobLabel, "=", job.id()));
  const std::string id = Label(job.owner_job.is_null() ? job.driver : job.owner_job, kJobLabel);
  if (!id.empty()) selectors.push_back(JobName{.id = id}.executor_selector());

  std::vector<Json> pods;
  for (const std::string& selector : selectors) {
    absl::StatusOr<std::vector<Json>> listed = client.List(kPods, {.labels = selector}, stop);
    if (!listed.ok()) return Refused("list the job's pods", listed.status());
    // They come sorted as text, which has executor 10 before executor 2.
    std::ranges::stable_sort(
        *listed, {}, [](const Json& pod) { return TextAt(pod, {"metadata", "name"}).size(); });
    std::ranges::move(*listed, std::back_inserter(pods));
  }
  return pods;
}

}  // namespace podring::k8s
