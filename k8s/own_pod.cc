#include "k8s/own_pod.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "k8s/diagnosis.h"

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

}  // namespace podring::k8s
