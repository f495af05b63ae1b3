#include "driver/clusters/s3_environment.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/time/clock.h>
#include <absl/time/time.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <map>
#include <ranges>
#include <set>
#include <string>
#include <system_error>
#include <utility>

#include "common/os/subprocess.h"
#include "k8s/objects/pod_template.h"
#include "storage/s3/settings.h"
#include "storage/storage.h"

namespace podring {
namespace {

using k8s::Json;
using Names = std::initializer_list<const char*>;

// Stands in a template for kS3CaBundle until AttachCaBundle, and names the file on this machine.
// A template travels as one argument or variable, which is too small for a system's authorities.
constexpr const char* kLocalCaBundle = "PODRING_LOCAL_CA_BUNDLE";
constexpr const char* kCaFolder = "/etc/podring/s3";
constexpr const char* kCaKey = "ca-bundle.pem";
constexpr int64_t kMaxCaBytes = 512 << 10;  // A Secret holds 1 MiB.

std::string OwnValue(const char* name) {
  return std::string(absl::NullSafeStringView(std::getenv(name)));
}

// What the pods may lack of this process's settings.
std::map<std::string, std::string> VariablesBeyond(const std::set<std::string>& set_in_pods) {
  std::map<std::string, std::string> variables;
  const auto pods_set = [&](Names names) {
    return std::ranges::any_of(names, [&](const char* name) { return set_in_pods.contains(name); });
  };
  const auto offer = [&](const char* name, const std::string& value) {
    if (!value.empty()) variables[name] = value;
  };
  // Keys go together, and the SDK would prefer them to the pods' other credentials.
  const Names keys = {storage::kS3AccessKey, storage::kS3SecretKey, storage::kS3SessionToken};
  if (!pods_set(keys) &&
      !pods_set({"AWS_PROFILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"})) {
    for (const char* name : keys) offer(name, OwnValue(name));
  }

  const storage::S3Settings own = storage::ReadS3Settings();
  // The profile here does not override one that the pods have.
  const bool have_profile = pods_set({"AWS_PROFILE", "AWS_CONFIG_FILE"});
  const auto shell_sets = [](Names names) {
    return std::ranges::any_of(names, [](const char* name) { return !OwnValue(name).empty(); });
  };
  const auto pods_lack = [&](Names names) {
    return !pods_set(names) && (!have_profile || shell_sets(names));
  };
  if (pods_lack({storage::kS3Endpoint, storage::kS3OnlyEndpoint})) {
    offer(storage::kS3Endpoint, own.endpoint);
  }
  if (pods_lack({storage::kS3PathStyle})) {
    offer(storage::kS3PathStyle, OwnValue(storage::kS3PathStyle));
  }
  // Pods that use a role on AWS get their region with the role, rather than this profile's.
  const Names regions = {storage::kS3Region, storage::kS3DefaultRegion};
  const bool may_use_role =
      !variables.contains(storage::kS3AccessKey) && !pods_set(keys) && own.endpoint.empty();
  if (pods_lack(regions) && (!may_use_role || shell_sets(regions))) {
    offer(storage::kS3Region, own.region);
  }
  if (pods_lack({storage::kS3CaBundle, kLocalCaBundle}) && !own.ca_bundle.empty()) {
    std::error_code ignored;
    offer(kLocalCaBundle, std::filesystem::absolute(own.ca_bundle, ignored).string());
  }
  return variables;
}

// The variable's value, if the template spells it out.
std::string LiteralValue(const Json& pod_template, const char* name) {
  for (const Json& variable : k8s::At(k8s::MainContainer(pod_template), {"env"})) {
    if (k8s::TextAt(variable, {"name"}) != name) continue;
    return absl::StrReplaceAll(k8s::TextAt(variable, {"value"}), {{"$$", "$"}});
  }
  return "";
}

}  // namespace

void ExportS3Settings(LaunchOptions& launch) {
  if (launch.s3_settings.empty()) return;
  // A plugin such as `aws eks get-token` must not log in with the bucket's keys.
  launch.deployment.access.plugin_environment = OwnEnvironment();

  if (launch.s3_settings.contains(storage::kS3AccessKey)) {
    // They belong to other keys.
    unsetenv(storage::kS3SessionToken);
    unsetenv(storage::kS3TokenExpiry);
  }
  if (launch.s3_settings.contains(storage::kS3Endpoint)) unsetenv(storage::kS3OnlyEndpoint);
  for (const auto& [name, value] : launch.s3_settings) setenv(name.c_str(), value.c_str(), 1);
}

absl::Status PassS3Settings(std::span<Json* const> pod_templates) {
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
  const std::string names = absl::StrReplaceAll(absl::StrJoin(keys.begin(), keys.end(), ", "),
                                                {{kLocalCaBundle, storage::kS3CaBundle}});
  if (may_set_any) {
    spdlog::info("not passing {} to the pods, since their template has envFrom", names);
    return absl::OkStatus();
  }
  // It would be seen in the pods' specs.
  if (const auto endpoint = passed.environment.find(storage::kS3Endpoint);
      endpoint != passed.environment.end() && absl::StrContains(endpoint->second, '@')) {
    return absl::InvalidArgumentError(absl::StrCat("the S3 endpoint holds a login; give that as ",
                                                   storage::kS3AccessKey, " and ",
                                                   storage::kS3SecretKey));
  }
  for (Json* pod : pod_templates) {
    passed.pod_template = pod->dump();
    ABSL_ASSIGN_OR_RETURN(*pod, k8s::PodTemplate(passed));
  }
  spdlog::info("passing {} from here to the pods", names);
  return absl::OkStatus();
}

absl::Status AttachCaBundle(Json& pod_template, const std::string& secret, k8s::SecretData& data) {
  const std::string path = LiteralValue(pod_template, kLocalCaBundle);
  if (path.empty()) return absl::OkStatus();
  absl::StatusOr<std::string> bundle = storage::ReadFile(path, kMaxCaBytes);
  if (!bundle.ok()) {
    return absl::InvalidArgumentError(absl::StrCat("cannot pass ", storage::kS3CaBundle,
                                                   " to the pods: ", bundle.status().message()));
  }
  data[kCaKey] = *std::move(bundle);
  k8s::MountSecretKey(pod_template, secret, kCaKey, kCaFolder);
  for (Json& variable : pod_template["spec"]["containers"][0]["env"]) {
    if (variable["name"] != kLocalCaBundle) continue;
    variable = {{"name", storage::kS3CaBundle}, {"value", absl::StrCat(kCaFolder, "/", kCaKey)}};
  }
  return absl::OkStatus();
}

absl::Status CheckSessionToken(const Json& executor_template) {
  const std::string own = OwnValue(storage::kS3SessionToken);
  const std::string token =
      executor_template.is_null() ? own : LiteralValue(executor_template, storage::kS3SessionToken);
  if (token.empty()) return absl::OkStatus();

  std::string when = "expires";
  absl::Time expiry;
  if (token == own &&
      absl::ParseTime(absl::RFC3339_full, OwnValue(storage::kS3TokenExpiry), &expiry,
                      /*err=*/nullptr)) {
    const absl::Duration left = expiry - absl::Now();
    if (left <= absl::ZeroDuration()) {
      return absl::InvalidArgumentError(
          absl::StrCat(storage::kS3SessionToken, " has expired, as ", storage::kS3TokenExpiry,
                       " is ", absl::FormatTime(expiry, absl::UTCTimeZone()), "; export new keys"));
    }
    absl::StrAppend(&when, " in ", absl::FormatDuration(absl::Ceil(left, absl::Minutes(1))));
  }
  spdlog::warn(
      "the job cannot renew {}, and loses its access to S3 when that {}; for a longer job, use {}",
      storage::kS3SessionToken, when,
      executor_template.is_null() ? "AWS_PROFILE in place of the keys"
                                  : "a service account with a role, or keys that last");
  return absl::OkStatus();
}

}  // namespace podring
