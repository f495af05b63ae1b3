#include "driver/spark/keys.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <vector>

#include "common/text/spelling.h"

namespace podring::spark {
namespace {

// ROLE is driver or executor. A * is one part of the key, or at the end all that remains.
constexpr std::string_view kGeneralKeys =
    "app.name archives cores.max driver.bindAddress driver.host driver.port executor.instances "
    "executorEnv.* files hadoop.fs.s3a.access.key hadoop.fs.s3a.connection.ssl.enabled "
    "hadoop.fs.s3a.endpoint hadoop.fs.s3a.endpoint.region hadoop.fs.s3a.path.style.access "
    "hadoop.fs.s3a.secret.key hadoop.fs.s3a.session.token hadoop.validateOutputSpecs jars master "
    "ROLE.cores ROLE.memory ROLE.memoryOverhead ROLE.memoryOverheadFactor submit.deployMode "
    "submit.pyFiles";

// Spark's, whether or not they have an effect in podring.
constexpr std::string_view kKubernetesKeys =
    "allocation.batch.delay allocation.batch.size allocation.driver.readinessTimeout "
    "allocation.executor.timeout allocation.maxPendingPods allocation.pods.allocator "
    "appKillPodDeletionGracePeriod authenticate.caCertFile authenticate.clientCertFile "
    "authenticate.clientKeyFile authenticate.oauthToken authenticate.oauthTokenFile "
    "authenticate.submission.caCertFile authenticate.submission.clientCertFile "
    "authenticate.submission.clientKeyFile authenticate.submission.oauthToken "
    "authenticate.submission.oauthTokenFile authenticate.driver.caCertFile "
    "authenticate.driver.clientCertFile authenticate.driver.clientKeyFile "
    "authenticate.driver.oauthToken authenticate.driver.oauthTokenFile "
    "authenticate.driver.mounted.* authenticate.ROLE.serviceAccountName configMap.maxSize "
    "container.image container.image.pullPolicy container.image.pullSecrets context "
    "decommission.script driver.connectionTimeout driver.master driver.ownPersistentVolumeClaim "
    "driver.pod.name driver.requestTimeout driver.reusePersistentVolumeClaim driver.service.* "
    "driver.waitToReusePersistentVolumeClaim driverEnv.* dynamicAllocation.deleteGracePeriod "
    "executor.apiPollingInterval executor.checkAllContainers executor.deleteOnTermination "
    "executor.disableConfigMap executor.eventProcessingInterval executor.missingPodDetectDelta "
    "executor.podNamePrefix file.upload.path hadoop.configMapName kerberos.* local.dirs.tmpfs "
    "memoryOverheadFactor namespace node.selector.* pyspark.* report.interval scheduler.name "
    "scheduler.volcano.podGroupTemplateFile submission.connectionTimeout submission.requestTimeout "
    "submission.waitAppCompletion trust.certificates ROLE.annotation.* ROLE.container.image "
    "ROLE.label.* ROLE.limit.cores ROLE.node.selector.* ROLE.pod.featureSteps "
    "ROLE.podTemplateContainerName ROLE.podTemplateFile ROLE.request.cores ROLE.scheduler.name "
    "ROLE.secretKeyRef.* ROLE.secrets.* ROLE.volumes.*.*.annotation.* ROLE.volumes.*.*.label.* "
    "ROLE.volumes.*.*.mount.path ROLE.volumes.*.*.mount.readOnly ROLE.volumes.*.*.mount.subPath "
    "ROLE.volumes.*.*.mount.subPathExpr ROLE.volumes.*.*.options.claimName "
    "ROLE.volumes.*.*.options.medium ROLE.volumes.*.*.options.path "
    "ROLE.volumes.*.*.options.readOnly ROLE.volumes.*.*.options.server "
    "ROLE.volumes.*.*.options.sizeLimit ROLE.volumes.*.*.options.storageClass "
    "ROLE.volumes.*.*.options.type";

// The pattern with each * filled in from the key.
std::string FillIn(std::string_view pattern, const std::vector<std::string_view>& key) {
  std::vector<std::string> parts = absl::StrSplit(pattern, '.');
  for (size_t i = 0; i < std::min(parts.size(), key.size()); ++i) {
    if (parts[i] != "*") continue;
    parts[i] = absl::StrJoin(key.begin() + i,
                             i + 1 == parts.size() ? key.end() : key.begin() + i + 1, ".");
  }
  return absl::StrJoin(parts, ".");
}

void AddCandidates(std::string_view prefix, std::string_view patterns, std::string_view key,
                   std::vector<std::string>& candidates) {
  const std::vector<std::string_view> parts = absl::StrSplit(key, '.');
  for (const std::string_view pattern : absl::StrSplit(patterns, ' ')) {
    const std::string whole = absl::StrCat(prefix, pattern);
    const std::string for_executor = absl::StrReplaceAll(whole, {{"ROLE", "executor"}});
    candidates.push_back(FillIn(for_executor, parts));
    if (for_executor != whole) {
      candidates.push_back(FillIn(absl::StrReplaceAll(whole, {{"ROLE", "driver"}}), parts));
    }
  }
}

}  // namespace

std::optional<std::string> SuggestKey(std::string_view key) {
  // The search takes time in the square of the length, and no real key is as long.
  constexpr size_t kMaxKeyBytes = 400;
  if (key.size() > kMaxKeyBytes) return std::nullopt;

  std::vector<std::string> candidates;
  AddCandidates("spark.", kGeneralKeys, key, candidates);
  AddCandidates("spark.kubernetes.", kKubernetesKeys, key, candidates);
  if (std::ranges::find(candidates, key) != candidates.end()) return std::nullopt;
  const std::string& nearest = NearestWord(key, candidates);
  if (key.starts_with("spark.kubernetes.") || IsSlipFor(key, nearest)) return nearest;
  return std::nullopt;
}

}  // namespace podring::spark
