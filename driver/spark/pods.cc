#include "driver/spark/pods.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "driver/spark/units.h"
#include "k8s/api/syntax.h"
#include "k8s/objects/pod_flags.h"

namespace podring::spark {
namespace {

using k8s::Volume;

constexpr int64_t kMebibyte = 1 << 20;
constexpr int64_t kLeastOverheadMebibytes = 384;
constexpr double kDefaultOverheadFactor = 0.1;
constexpr const char* kClaimVariable = "RUNTIME_PERSISTENT_VOLUME_CLAIM";
constexpr const char* kDefaultMountPath = "/bigdl/nfsdata";

std::string KubernetesKey(std::string_view role, std::string_view rest) {
  return absl::StrCat("spark.kubernetes.", role, ".", rest);
}

// The role's own key, or else the one for both roles.
std::string TakeEither(Configuration& configuration, std::string_view role, std::string_view rest) {
  const std::optional<std::string> own = configuration.TakeText(KubernetesKey(role, rest));
  const auto shared = configuration.TakeText(absl::StrCat("spark.kubernetes.", rest));
  return own.value_or(shared.value_or(""));
}

std::optional<double> TakeFactor(Configuration& configuration, std::string_view key) {
  return configuration.Take(key, "a number from 0 to 100, such as 0.1", [](std::string_view text) {
    double factor = 0;
    const bool valid = absl::SimpleAtod(text, &factor) && factor >= 0 && factor <= 100;
    return valid ? std::optional(factor) : std::nullopt;
  });
}

std::optional<std::string> TakeQuantity(Configuration& configuration, std::string_view key) {
  return configuration.Take(
      key, "a Kubernetes quantity such as 2, 500m or 4Gi", [](const std::string& text) {
        return k8s::CheckQuantity("", text).ok() ? std::optional(text) : std::nullopt;
      });
}

void TakeResources(Configuration& configuration, std::string_view role, k8s::PodSettings& pod) {
  const std::string prefix = absl::StrCat("spark.", role, ".");
  const int64_t memory =
      TakeMemoryBytes(configuration, role).value_or(kDefaultMemoryBytes) / kMebibyte;
  const double shared_factor = TakeFactor(configuration, "spark.kubernetes.memoryOverheadFactor")
                                   .value_or(kDefaultOverheadFactor);
  const double factor =
      TakeFactor(configuration, prefix + "memoryOverheadFactor").value_or(shared_factor);
  const int64_t overhead =
      configuration.Take(prefix + "memoryOverhead", "a size such as 512m or 2g", ParseMebibytes)
          .value_or(std::max(kLeastOverheadMebibytes, static_cast<int64_t>(factor * memory)));
  pod.memory_bytes = (memory + overhead) * kMebibyte;

  const int cores = configuration.TakeWhole(prefix + "cores", 1).value_or(1);
  pod.cpu_request = TakeQuantity(configuration, KubernetesKey(role, "request.cores"))
                        .value_or(absl::StrCat(cores));
  pod.cpu_limit = TakeQuantity(configuration, KubernetesKey(role, "limit.cores")).value_or("");
}

// `prefix` runs up to the dot after the volume's name.
Volume TakeVolume(Configuration& configuration, const std::string& prefix, std::string_view type) {
  const auto optional = [&](const char* rest) {
    return configuration.TakeText(prefix + rest).value_or("");
  };
  const auto required = [&](const char* rest) {
    std::string value = optional(rest);
    if (value.empty()) configuration.Refuse(prefix + rest, "is missing");
    return value;
  };

  Volume volume;
  if (type == "persistentVolumeClaim") {
    const std::optional<std::string> fallback = Variable(kClaimVariable);
    const bool named = configuration.Peek(prefix + "options.claimName").has_value();
    volume.source = named || !fallback.has_value() ? required("options.claimName") : *fallback;
    if (volume.source == "OnDemand") {
      volume = {.type = Volume::Type::kClaimPerPod,
                .size = required("options.sizeLimit"),
                .storage_class = optional("options.storageClass")};
    }
  } else if (type == "nfs") {
    volume = {.type = Volume::Type::kNfs,
              .source = required("options.path"),
              .server = required("options.server")};
  } else if (type == "hostPath") {
    volume = {.type = Volume::Type::kHostPath,
              .source = required("options.path"),
              .host_path_type = optional("options.type")};
  } else if (type == "emptyDir") {
    volume = {.type = Volume::Type::kEmptyDir,
              .medium = optional("options.medium"),
              .size = optional("options.sizeLimit")};
  } else {
    configuration.Refuse(prefix + "*",
                         "needs the type persistentVolumeClaim, nfs, hostPath or emptyDir");
  }
  volume.mount_path = required("mount.path");
  volume.read_only = configuration.TakeSwitch(prefix + "mount.readOnly").value_or(false);
  // Unlike other values these are often spelt out as empty, which is their default.
  for (const auto& [rest, path] : {std::pair("mount.subPath", &volume.sub_path),
                                   std::pair("mount.subPathExpr", &volume.sub_path_expression)}) {
    if (configuration.Peek(prefix + rest) != "") *path = optional(rest);
  }
  return volume;
}

bool HasClaim(const Configuration& configuration) {
  return std::ranges::any_of(std::array{"driver", "executor"}, [&](const char* role) {
    return !configuration.Keys(KubernetesKey(role, "volumes.persistentVolumeClaim.")).empty();
  });
}

std::vector<Volume> TakeVolumes(Configuration& configuration, std::string_view role) {
  const std::string prefix = KubernetesKey(role, "volumes.");
  std::vector<Volume> volumes;
  std::set<std::string> seen;
  for (const std::string& key : configuration.Keys(prefix)) {
    const std::vector<std::string> parts = absl::StrSplit(key.substr(prefix.size()), '.');
    if (parts.size() < 4) {
      configuration.Refuse(key, "should go on as volumes.TYPE.NAME.mount.path or the like");
      continue;
    }
    const std::string volume_prefix = absl::StrCat(prefix, parts[0], ".", parts[1], ".");
    if (!seen.insert(volume_prefix).second) continue;
    volumes.push_back(TakeVolume(configuration, volume_prefix, parts[0]));
    volumes.back().name = parts[1];
  }

  if (const auto claim = Variable(kClaimVariable); claim.has_value() && !HasClaim(configuration)) {
    const auto is_there = [](const Volume& volume) {
      return absl::StripSuffix(volume.mount_path, "/") == kDefaultMountPath;
    };
    if (std::ranges::none_of(volumes, is_there)) {
      volumes.push_back({.source = *claim, .mount_path = kDefaultMountPath});
    }
  }
  for (const auto& [secret, path] : configuration.TakeAll(KubernetesKey(role, "secrets."))) {
    volumes.push_back(
        {.type = Volume::Type::kSecret, .source = secret, .mount_path = path, .read_only = true});
  }
  return volumes;
}

void TakeEnvironment(Configuration& configuration, std::string_view role, k8s::PodSettings& pod) {
  pod.environment = configuration.TakeAll(role == "driver" ? "spark.kubernetes.driverEnv."
                                                           : "spark.executorEnv.");
  const std::string prefix = KubernetesKey(role, "secretKeyRef.");
  for (const auto& [name, text] : configuration.TakeAll(prefix)) {
    const absl::StatusOr<k8s::SecretKey> source = k8s::ParseSecretKey(text);
    if (source.ok()) {
      pod.secret_environment[name] = *source;
    } else {
      configuration.Refuse(prefix + name,
                           absl::StrCat("is malformed: ", source.status().message()));
    }
  }
}

void TakeMetadata(Configuration& configuration, std::string_view role, k8s::PodSettings& pod) {
  pod.labels = configuration.TakeAll(KubernetesKey(role, "label."));
  for (const char* reserved : {"spark-app-selector", "spark-role", "spark-exec-id"}) {
    if (pod.labels.contains(reserved)) {
      configuration.Refuse(KubernetesKey(role, "label.") + reserved,
                           "is reserved, as in Spark; choose another label");
    }
  }
  pod.annotations = configuration.TakeAll(KubernetesKey(role, "annotation."));
}

}  // namespace

std::optional<int64_t> TakeMemoryBytes(Configuration& configuration, std::string_view role) {
  return configuration.Take(absl::StrCat("spark.", role, ".memory"),
                            "a whole size of at least 1m, such as 1536m or 2g",
                            [](std::string_view text) {
                              const std::optional<int64_t> size = ParseMebibytes(text);
                              return size > 0 ? std::optional(*size * kMebibyte) : std::nullopt;
                            });
}

k8s::PodSettings TakePodSettings(Configuration& configuration, std::string_view role) {
  const auto text = [&](std::string_view key) { return configuration.TakeText(key).value_or(""); };
  k8s::PodSettings pod;
  pod.pod_template = absl::StripPrefix(text(KubernetesKey(role, "podTemplateFile")), "file://");
  if (!pod.pod_template.empty()) {
    pod.container = text(KubernetesKey(role, "podTemplateContainerName"));
  }
  pod.image = TakeEither(configuration, role, "container.image");
  pod.pull_policy = text("spark.kubernetes.container.image.pullPolicy");
  pod.pull_secrets = configuration.TakeList("spark.kubernetes.container.image.pullSecrets");
  pod.service_account =
      configuration
          .TakeText(absl::StrCat("spark.kubernetes.authenticate.", role, ".serviceAccountName"))
          .value_or(text("spark.kubernetes.authenticate.driver.serviceAccountName"));
  pod.scheduler = TakeEither(configuration, role, "scheduler.name");
  pod.node_selector = configuration.TakeAll(KubernetesKey(role, "node.selector."));
  pod.node_selector.merge(configuration.TakeAll("spark.kubernetes.node.selector."));
  pod.volumes = TakeVolumes(configuration, role);
  TakeMetadata(configuration, role, pod);
  TakeEnvironment(configuration, role, pod);
  TakeResources(configuration, role, pod);
  return pod;
}

}  // namespace podring::spark
