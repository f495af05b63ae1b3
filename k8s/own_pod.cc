#include "k8s/own_pod.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

namespace podring::k8s {

Json FindOwnPod(Client& client, std::string name, const std::string& address,
                const std::stop_token& stop) {
  const bool guessed = name.empty();
  if (guessed) {
    std::array<char, 256> host{};
    if (std::getenv("KUBERNETES_SERVICE_HOST") == nullptr ||
        gethostname(host.data(), host.size() - 1) != 0)
      return {};
    name = host.data();
  }
  Json pod = client.Get(kPods, name, stop).value_or(Json());
  // A pod elsewhere may have the same name. A new pod's status may lag behind its process.
  const Json& addresses = At(pod, {"status", "podIPs"});
  const auto is_ours = [&](const Json& entry) { return TextAt(entry, {"ip"}) == address; };
  return !guessed || addresses.empty() || std::ranges::any_of(addresses, is_ours) ? std::move(pod)
                                                                                  : Json();
}

}  // namespace podring::k8s
