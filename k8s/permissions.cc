#include "k8s/permissions.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <array>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "k8s/diagnosis.h"

namespace podring::k8s {
namespace {

using Rule = std::pair<Resource, std::string_view>;

constexpr std::array<Rule, 5> kNeeded = {{
    {kPods, "create get list watch delete"},
    {{.plural = "pods/log"}, "get"},
    {kSecrets, "create"},
    {kEvents, "list"},
    {kJobs, "create get list watch patch delete"},
}};

absl::Status CheckRules(Client& client, std::span<const Rule> rules, const std::stop_token& stop) {
  std::vector<std::string> missing;
  for (const auto& [resource, verbs] : rules) {
    for (const std::string_view verb : absl::StrSplit(verbs, ' ')) {
      const absl::StatusOr<bool> allowed = client.Allowed(verb, resource, stop);
      if (!allowed.ok()) return Refused("check permissions", allowed.status());
      if (!*allowed) missing.push_back(absl::StrCat(verb, " ", resource.plural));
    }
  }
  if (missing.empty()) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(
      "in namespace ", client.name_space(), " these credentials may not ",
      absl::StrJoin(missing, ", "), "; bind the Role in k8s/manifests/rbac.yaml to their user"));
}

}  // namespace

absl::Status CheckPermissions(Client& client, const std::stop_token& stop) {
  return CheckRules(client, kNeeded, stop);
}

absl::Status CheckMayAttach(Client& client, const std::stop_token& stop) {
  // A WebSocket starts as a GET, for which newer servers ask for both verbs.
  constexpr std::array<Rule, 1> kAttach = {{{{.plural = "pods/attach"}, "create get"}}};
  absl::Status allowed = CheckRules(client, kAttach, stop);
  if (!absl::IsPermissionDenied(allowed)) return allowed;
  return absl::PermissionDeniedError(
      absl::StrCat("files of more than 900 KiB are streamed to the driver's pod, but ",
                   allowed.message(), ", or pass --upload-path"));
}

}  // namespace podring::k8s
