#include "k8s/owner_job.h"

#include <absl/strings/numbers.h>
#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include <utility>

#include "common/os/sleep.h"
#include "k8s/diagnosis.h"
#include "k8s/objects/names.h"

namespace podring::k8s {

OwnerJob::OwnerJob(Client& client, Json job)
    : client_(client), job_(std::move(job)), name_(TextAt(job_, {"metadata", "name"})) {}

OwnerJob::~OwnerJob() {
  renewal_ = {};
  watch_ = {};
  if (may_exist_) DeleteOnExit(client_, kJobs, name_);
}

absl::Status OwnerJob::Create(Watcher watcher, const std::stop_token& stop) {
  const absl::Time created = absl::Now();
  const absl::Duration lifetime =
      absl::Seconds(job_["spec"]["activeDeadlineSeconds"].get<int64_t>());
  absl::StatusOr<Json> job = client_.Create(kJobs, job_, stop);
  may_exist_ = job.ok() || absl::IsCancelled(job.status());
  if (!job.ok()) return Refused("create Job " + name_, job.status());
  job_ = *std::move(job);
  if (At(job_, {"spec", "suspend"}) == true) {
    spdlog::warn("the cluster has suspended Job {}, so it will not expire if this driver is killed",
                 name_);
  }
  renewal_ =
      std::jthread([=, this](const std::stop_token& done) { Renew(created, lifetime, done); });
  watch_ = std::jthread(
      [this, watcher = std::move(watcher)](const std::stop_token& done) { Watch(watcher, done); });
  return absl::OkStatus();
}

void OwnerJob::Watch(const Watcher& watcher, const std::stop_token& stop) {
  std::string asked;
  const auto changed = [&](const Snapshot& jobs) {
    const auto own = jobs.find(name_);
    if (own == jobs.end() || At(own->second, {"metadata"}).contains("deletionTimestamp")) {
      return watcher.on_deleted();
    }
    const std::string now = TextAt(own->second, {"metadata", "annotations", kScaleAnnotation});
    const std::string request =
        now + TextAt(own->second, {"metadata", "annotations", kScaledAtAnnotation});
    int executors = 0;
    if (std::exchange(asked, request) != request && absl::SimpleAtoi(now, &executors)) {
      watcher.on_scale(executors);
    }
  };
  const absl::Status ended =
      client_.Watch(kJobs, {.fields = "metadata.name=" + name_}, changed, stop);
  if (absl::IsCancelled(ended)) return;
  spdlog::warn("{}", Refused("watch Job " + name_ + " for `podring scale`", ended).message());
}

void OwnerJob::Renew(absl::Time created, absl::Duration lifetime, const std::stop_token& stop) {
  // Often enough that the API server may be away for most of a lifetime.
  for (bool failing = false; Sleep(failing ? absl::Seconds(1) : lifetime / 10, stop);) {
    const int64_t deadline = absl::ToInt64Seconds(absl::Now() - created + lifetime) + 1;
    const absl::Status renewed =
        client_.MergePatch(kJobs, name_, {{"spec", {{"activeDeadlineSeconds", deadline}}}}, stop);
    if (absl::IsNotFound(renewed)) return;
    if (!std::exchange(failing, !renewed.ok()) && failing && !absl::IsCancelled(renewed)) {
      spdlog::warn("{}",
                   Refused("renew Job " + name_ + ", which ends the job when it expires", renewed)
                       .message());
    }
  }
}

void DeleteOnExit(Client& client, Resource resource, const std::string& name) {
  std::stop_source deadline;
  const std::jthread timer([&](const std::stop_token& done) {
    if (Sleep(absl::Seconds(5), done)) deadline.request_stop();
  });
  const absl::Status deleted = client.Delete(resource, name, deadline.get_token());
  if (deleted.ok()) return;
  spdlog::warn("cannot delete {}/{}: {}", resource.plural, name,
               absl::IsCancelled(deleted) ? "the API server does not answer" : deleted.message());
}

}  // namespace podring::k8s
