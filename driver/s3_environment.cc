#include "driver/s3_environment.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <map>
#include <ranges>
#include <set>
#include <string>

#include "common/subprocess.h"
#include "data/storage/s3_settings.h"
#include "k8s/objects.h"
#include "k8s/pod_template.h"

namespace podring {
namespace {

using k8s::Json;
using Names = std::initializer_list<const char*>;

// What the pods may lack of this process's variables.
std::map<std::string, std::string> VariablesBeyond(const std::set<std::string>& set_in_pods) {
  std::map<std::string, std::string> variables;
  const auto pods_set = [&](Names names) {
    return std::ranges::any_of(names, [&](const char* name) { return set_in_pods.contains(name); });
  };
  const auto offer = [&](Names names, Names rivals = {}) {
    if (pods_set(names) || pods_set(rivals)) return;
    for (const char* name : names) {
      const char* value = std::getenv(name);
      if (value != nullptr && *value != '\0') variables[name] = value;
    }
  };
  offer({storage::kS3Endpoint});
  offer({storage::kS3PathStyle});
  offer({storage::kS3Region, "AWS_DEFAULT_REGION"});
  // Keys go together, and the SDK would prefer them to the pods' other credentials.
  offer({storage::kS3AccessKey, storage::kS3SecretKey, storage::kS3SessionToken},
        {"AWS_PROFILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"});
  return variables;
}

}  // namespace

void ExportS3Settings(LaunchOptions& launch) {
  if (launch.s3_settings.empty()) return;
  // A plugin such as `aws eks get-token` must not log in with the bucket's keys.
  launch.deployment.access.plugin_environment = OwnEnvironment();

  // It belongs to other keys.
  if (launch.s3_settings.contains(storage::kS3AccessKey)) unsetenv(storage::kS3SessionToken);
  for (const auto& [name, value] : launch.s3_settings) setenv(name.c_str(), value.c_str(), 1);
}

absl::Status PassS3Variables(std::span<Json* const> pod_templates) {
  std::set<std::string> set_in_pods;
  bool may_set_any = false;
  for (const Json* pod : pod_templates) {
    const Json& container = k8s::MainContainer(*pod);
    for (const Json& variable : k8s::At(container, {"env"})) {
      set_in_pods.insert(k8s::TextAt(variable, {"name"}));
    }
    may_set_any |= !k8s::At(container, {"envFrom"}).empty();
  }

  k8s::PodSettings passed = {.environment = VariablesBeyond(set_in_pods)};
  if (passed.environment.empty()) return absl::OkStatus();
  const auto keys = std::views::keys(passed.environment);
  const std::string names = absl::StrJoin(keys.begin(), keys.end(), ", ");
  if (may_set_any) {
    spdlog::info("not passing {} to the pods, since their template has envFrom", names);
    return absl::OkStatus();
  }
  // It would be seen in the pods' specs.
  if (const auto endpoint = passed.environment.find(storage::kS3Endpoint);
      endpoint != passed.environment.end() && absl::StrContains(endpoint->second, '@')) {
    return absl::InvalidArgumentError(
        absl::StrCat(storage::kS3Endpoint, " holds a login; give that as ", storage::kS3AccessKey,
                     " and ", storage::kS3SecretKey));
  }
  for (Json* pod : pod_templates) {
    passed.pod_template = pod->dump();
    ABSL_ASSIGN_OR_RETURN(*pod, k8s::PodTemplate(passed));
  }
  spdlog::info("passing {} from here to the pods", names);
  return absl::OkStatus();
}

}  // namespace podring
