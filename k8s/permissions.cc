#include "k8s/permissions.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "k8s/diagnosis.h"

namespace podring::k8s {
namespace {

constexpr std::array<std::pair<Resource, std::string_view>, 5> kNeeded = {{
    {kPods, "create get list watch delete"},
    {{.plural = "pods/log"}, "get"},
    {kSecrets, "create"},
    {kEvents, "list"},
    {kJobs, "create get list watch patch delete"},
}};

}  // namespace

absl::Status CheckPermissions(Client& client, const std::stop_token& stop) {
  std::vector<std::string> missing;
  for (const auto& [resource, verbs] : kNeeded) {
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

}  // namespace podring::k8s
