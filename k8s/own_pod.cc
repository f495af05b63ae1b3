#include "k8s/own_pod.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "k8s/diagnosis.h"
#include "k8s/objects/names.h"

namespace podring::k8s {

absl::StatusOr<Json> FindOwnPod(Client& client, std::string name, const std::string& address,
                                const std::stop_token& stop) {
  const bool guessed = name.empty();
  if (guessed) {
    std::array<char, 256> host{};
    if (std::getenv("KUBERNETES_SERVICE_HOST") == nullptr ||
        gethostname(host.data(), host.size() - 1) != 0)
      return Json();
    name = host.data();
  }
  absl::StatusOr<Json> pod = client.Get(kPods, name, stop);
  if (absl::IsNotFound(pod.status())) return Json();
  if (!pod.ok()) return Refused("read pod " + name + ", in which the driver runs", pod.status());
  // A pod elsewhere may have the same name. A new pod's status may lag behind its process.
  const Json& addresses = At(*pod, {"status", "podIPs"});
  const auto is_ours = [&](const Json& entry) { return TextAt(entry, {"ip"}) == address; };
  return !guessed || addresses.empty() || std::ranges::any_of(addresses, is_ours) ? *std::move(pod)
                                                                                  : Json();
}

std::optional<OwnJob> FindOwnJob(const Deployment& deployment, const std::stop_token& stop) {
  if (std::getenv("KUBERNETES_SERVICE_HOST") == nullptr) return std::nullopt;
  const absl::StatusOr<std::unique_ptr<Client>> client = Client::Create(deployment.access);
  if (!client.ok()) return std::nullopt;
  const absl::StatusOr<std::string> address = (*client)->LocalAddress(stop);
  if (!address.ok()) return std::nullopt;
  const Json pod = FindOwnPod(**client, deployment.driver_pod, *address, stop).value_or(Json());
  const std::string name = TextAt(pod, {"metadata", "labels", kOwnerJobLabel});
  const std::string id = TextAt(pod, {"metadata", "labels", kJobLabel});
  if (name.empty()) return std::nullopt;
  return OwnJob{.name = name,
                .id = id.empty() ? name : id,
                .pod_created = TextAt(pod, {"metadata", "creationTimestamp"})};
}

void RecordFailure(const Access& access, const OwnJob& job, int exit_code,
                   const std::string& error) {
  const absl::StatusOr<std::unique_ptr<Client>> client = Client::Create(access, absl::Seconds(3));
  if (!client.ok()) return;
  Json patch;
  patch["metadata"]["annotations"] = {{kExitCodeAnnotation, absl::StrCat(exit_code)},
                                      {kErrorAnnotation, error},
                                      {kFailedPodAnnotation, job.pod_created}};
  (*client)->MergePatch(kJobs, job.name, patch, {}).IgnoreError();
}

}  // namespace podring::k8s
