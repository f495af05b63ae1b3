#include "k8s/objects/objects.h"

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

#include "common/logging.h"
#include "common/rpc/rpc.h"
#include "common/text/secrets.h"
#include "k8s/api/syntax.h"
#include "k8s/objects/pod_template.h"

namespace podring::k8s {
namespace {

constexpr const char* kWorkingFolder = "/work";
// How long a finished driver is kept for its logs.
constexpr absl::Duration kDriverRetention = absl::Hours(7 * 24);

void Default(Json& object, const char* key, Json value) {
  if (!object.contains(key)) object[key] = std::move(value);
}

Json& OwnContainer(Json& pod) { return pod["spec"]["containers"][0]; }

std::vector<Json*> Containers(Json& spec) {
  std::vector<Json*> containers;
  for (const char* kind : {"initContainers", "containers"}) {
    if (!spec.contains(kind)) continue;
    for (Json& container : spec[kind]) containers.push_back(&container);
  }
  return containers;
}

void Identify(Json& object, const JobName& name, const char* role) {
  Json& metadata = object["metadata"];
  metadata["labels"][kJobLabel] = name.id;
  if (role != nullptr) metadata["labels"][kRoleLabel] = role;
  metadata["annotations"][kNameAnnotation] = name.given;
}

// What the restricted level of Pod Security asks for, unless the template says otherwise.
void Restrict(Json& spec) {
  bool asks_for_root = At(spec, {"securityContext", "runAsUser"}) == 0;
  for (Json* container : Containers(spec)) {
    Json& security = (*container)["securityContext"];
    asks_for_root |= At(security, {"runAsUser"}) == 0;
    if (At(security, {"privileged"}) == true) continue;
    Default(security, "allowPrivilegeEscalation", false);
    Default(security, "capabilities", {{"drop", {"ALL"}}});
  }
  Default(spec["securityContext"], "runAsNonRoot", !asks_for_root);
  Default(spec["securityContext"], "seccompProfile", {{"type", "RuntimeDefault"}});
}

void Size(Json& container, PodSize size) {
  constexpr int64_t kMebibyte = 1 << 20;
  const auto ask = [&resources = container["resources"]](const char* what,
                                                         const std::string& amount) {
    if (At(resources, {"requests"}).contains(what) || At(resources, {"limits"}).contains(what)) {
      return;
    }
    resources["requests"][what] = amount;
    resources["limits"][what] = amount;
  };
  ask("cpu", absl::StrCat(size.cores));
  ask("memory", absl::StrCat((size.memory_bytes - 1) / kMebibyte + 1, "Mi"));
}

void Mount(Json& pod, Json volume, const std::string& folder) {
  OwnContainer(pod)["volumeMounts"].push_back({{"name", volume["name"]}, {"mountPath", folder}});
  pod["spec"]["volumes"].push_back(std::move(volume));
}

void MakeWritable(Json& pod, const char* volume, const std::string& folder) {
  const auto is_there = [&](const Json& mount) { return mount["mountPath"] == folder; };
  if (std::ranges::none_of(At(OwnContainer(pod), {"volumeMounts"}), is_there)) {
    Mount(pod, {{"name", volume}, {"emptyDir", Json::object()}}, folder);
  }
}

// What the pods of drivers and executors have in common. `arguments` may refer to variables.
Json Pod(const JobName& name, const char* role, Json pod, PodSize size, const char* program,
         const std::vector<std::string>& arguments) {
  for (Json& value : pod["metadata"]["annotations"]) {
    value = absl::StrReplaceAll(value.get<std::string>(), {{"{{APP_ID}}", name.id}});
  }
  Identify(pod, name, role);
  // Istio's proxy would start too late and never end, and the job has mutual TLS of its own.
  Default(pod["metadata"]["labels"], "sidecar.istio.io/inject", "false");
  Default(pod["metadata"]["annotations"], "karpenter.sh/do-not-disrupt", "true");
  // Files are placed in the working folder, and a large state passes through a file in /tmp. The
  // image lets anyone write to both. An emptyDir is the last resort, as it stops `kubectl drain`.
  Default(OwnContainer(pod), "workingDir", kWorkingFolder);
  const std::string working_folder = TextAt(OwnContainer(pod), {"workingDir"});
  const bool read_only =
      At(OwnContainer(pod), {"securityContext", "readOnlyRootFilesystem"}) == true;
  if (read_only || working_folder != kWorkingFolder) {
    MakeWritable(pod, "podring-work", working_folder);
  }
  if (read_only) MakeWritable(pod, "podring-tmp", "/tmp");

  Json& container = OwnContainer(pod);
  pod["metadata"]["annotations"][kContainerAnnotation] = container["name"];
  container["command"] = Json::array({program});
  container["args"] = arguments;
  container["terminationMessagePolicy"] = "FallbackToLogsOnError";
  Size(container, size);

  Json& spec = pod["spec"];
  spec["restartPolicy"] = "Never";
  Default(spec, "enableServiceLinks", false);
  Restrict(spec);
  return pod;
}

// A Job runs for as long as any of its ordinary containers does.
void EndSidecarsWithPod(Json& spec) {
  for (size_t i = 1; i < spec["containers"].size(); ++i) {
    Json sidecar = spec["containers"][i];
    sidecar["restartPolicy"] = "Always";
    spec["initContainers"].push_back(std::move(sidecar));
  }
  spec["containers"] = Json::array({spec["containers"][0]});
}

Json FromSecret(const std::string& secret, const std::string& key) {
  return {{"secretKeyRef", {{"name", secret}, {"key", key}}}};
}

Json Job(const JobName& name, const char* role, const std::string& job_name, Json spec) {
  Json job = {{"apiVersion", "batch/v1"},
              {"kind", "Job"},
              {"metadata", {{"name", job_name}}},
              {"spec", std::move(spec)}};
  job["metadata"]["labels"] = At(job, {"spec", "template", "metadata", "labels"});
  Identify(job, name, role);
  return job;
}

}  // namespace

Json ExecutorPod(const ExecutorGroup& group, int number, const std::string& pod_group) {
  std::vector<std::string> arguments = {"--driver=" + Literal(group.driver_address),
                                        absl::StrCat("--id=", number), "--host=$(PODRING_POD_IP)"};
  // On a node's own network, executors could not share a port.
  const bool on_host = group.pod_template.value("/spec/hostNetwork"_json_pointer, Json()) == true;
  if (on_host) arguments.emplace_back("--port=0");
  std::ranges::transform(group.flags, std::back_inserter(arguments), Literal);
  Json pod =
      Pod(group.name, "executor", group.pod_template, group.size, "podring-executor", arguments);
  pod["apiVersion"] = "v1";
  pod["kind"] = "Pod";
  pod["spec"]["automountServiceAccountToken"] = false;
  if (!on_host) DeclarePort(pod, "peers", kExecutorPort);
  Json& environment = OwnContainer(pod)["env"];
  environment.push_back({{"name", kJobIdVariable}, {"value", group.name.id}});
  environment.push_back(
      {{"name", "PODRING_POD_IP"}, {"valueFrom", {{"fieldRef", {{"fieldPath", "status.podIP"}}}}}});
  environment.push_back({{"name", kCredentialsVariable},
                         {"valueFrom", FromSecret(group.name.attempt, kCredentialsKey)}});

  Json& metadata = pod["metadata"];
  metadata["name"] = group.name.executor(number);
  metadata["labels"][kAttemptLabel] = group.name.attempt;
  if (!group.queue.empty()) {
    metadata["labels"]["kueue.x-k8s.io/queue-name"] = group.queue;
    metadata["labels"]["kueue.x-k8s.io/pod-group-name"] = pod_group;
    metadata["annotations"]["kueue.x-k8s.io/pod-group-total-count"] = absl::StrCat(group.count);
    // Or Kueue would never look at a group that lacks a pod, as that of a job that was scaled down.
    metadata["annotations"]["kueue.x-k8s.io/pod-group-fast-admission"] = "true";
    // Or Kueue would hold the quota for replacements after the job has ended.
    metadata["annotations"]["kueue.x-k8s.io/retriable-in-group"] = "false";
  }
  return pod;
}

std::optional<int64_t> MemoryLimit(const Json& pod_template, PodSize size) {
  constexpr double kMostBytes = 0x1p62;
  Json pod = pod_template;
  Size(OwnContainer(pod), size);
  const Json& limit = At(OwnContainer(pod), {"resources", "limits", "memory"});
  const std::optional<double> bytes =
      ParseQuantity(limit.is_string() ? limit.get<std::string>() : limit.dump());
  if (!bytes || *bytes < 1) return std::nullopt;
  return static_cast<int64_t>(std::min(*bytes, kMostBytes));
}

Json DriverJob(const JobName& name, const Json& pod_template, PodSize size,
               std::span<const std::string> arguments) {
  std::vector<std::string> literals(arguments.size());
  std::ranges::transform(arguments, literals.begin(), Literal);
  Json pod = Pod(name, "driver", pod_template, size, "podring", literals);
  pod["spec"]["automountServiceAccountToken"] = true;
  EndSidecarsWithPod(pod["spec"]);
  return Job(name, "driver", name.driver(),
             {{"backoffLimit", 0},
              {"ttlSecondsAfterFinished", absl::ToInt64Seconds(kDriverRetention)},
              {"template", std::move(pod)}});
}

void MakeRestartable(Json& job) {
  constexpr int kRestarts = 6;
  Json& spec = job["spec"];
  spec["backoffLimit"] = kRestarts;
  const Json own_failure = {{"containerName", OwnContainer(spec["template"])["name"]},
                            {"operator", "In"},
                            {"values", {1, 2}}};
  const Json disruption = Json::array({{{"type", "DisruptionTarget"}, {"status", "True"}}});
  spec["podFailurePolicy"]["rules"] = {{{"action", "Ignore"}, {"onPodConditions", disruption}},
                                       {{"action", "FailJob"}, {"onExitCodes", own_failure}}};
}

// A cluster's policy may ask for labels and resources even where no pod will run.
Json OwnerJobObject(const JobName& name, const Json& pod_template, absl::Duration lifetime) {
  Json pod = {{"spec", {{"restartPolicy", "Never"}, {"automountServiceAccountToken", false}}}};
  pod["spec"]["containers"].push_back({{"name", "never-run"}, {"image", ImageOf(pod_template)}});
  Size(OwnContainer(pod), {});
  Restrict(pod["spec"]);
  for (const auto& label : At(pod_template, {"metadata", "labels"}).items()) {
    // A queue would suspend the Job, and with it the deadline.
    if (!absl::StartsWith(label.key(), "kueue.")) {
      pod["metadata"]["labels"][label.key()] = label.value();
    }
  }
  return Job(name, "anchor", name.attempt,
             {{"parallelism", 0},
              {"activeDeadlineSeconds", absl::ToInt64Seconds(lifetime)},
              {"ttlSecondsAfterFinished", 0},
              {"template", std::move(pod)}});
}

Json Secret(const JobName& job, const std::string& name, const SecretData& data) {
  Json secret = {{"apiVersion", "v1"},
                 {"kind", "Secret"},
                 {"metadata", {{"name", name}}},
                 {"immutable", true}};
  Identify(secret, job, /*role=*/nullptr);
  for (const auto& [key, value] : data) secret["data"][key] = absl::Base64Escape(value);
  return secret;
}

Json Redacted(Json secret) {
  for (const auto& entry : At(secret, {"data"}).items()) {
    secret["stringData"][entry.key()] = "REDACTED";
  }
  secret.erase("data");
  return secret;
}

Json OwnedBy(const Json& owner, Json object) {
  const std::string uid = TextAt(owner, {"metadata", "uid"});
  object["metadata"]["ownerReferences"].push_back({{"apiVersion", At(owner, {"apiVersion"})},
                                                   {"kind", At(owner, {"kind"})},
                                                   {"name", At(owner, {"metadata", "name"})},
                                                   {"uid", uid.empty() ? "OWNER_UID" : uid}});
  return object;
}

Json ControlledBy(const Json& owner, Json pod) {
  pod = OwnedBy(owner, std::move(pod));
  pod["metadata"]["ownerReferences"].back()["controller"] = true;
  return pod;
}

void OpenStandardInput(Json& pod_template) {
  OwnContainer(pod_template).update({{"stdin", true}, {"stdinOnce", true}, {"tty", false}});
}

void DeclarePort(Json& pod_template, const std::string& name, int port) {
  Json& ports = OwnContainer(pod_template)["ports"];
  const auto clashes = [&](const Json& other) {
    return TextAt(other, {"name"}) == name || At(other, {"containerPort"}) == port;
  };
  if (std::ranges::none_of(ports, clashes))
    ports.push_back({{"name", name}, {"containerPort", port}});
}

void MoveSecretVariables(Json& pod_template, const std::string& secret, SecretData& data) {
  for (Json* container : Containers(pod_template["spec"])) {
    if (!container->contains("env")) continue;
    for (Json& variable : (*container)["env"]) {
      const std::string value = TextAt(variable, {"value"});
      const bool refers = absl::StrContains(absl::StrReplaceAll(value, {{"$$", ""}}), "$(");
      if (value.empty() || refers || !LooksSecret(TextAt(variable, {"name"}), value)) continue;
      const std::string key = absl::StrCat("variable-", data.size());
      data[key] = absl::StrReplaceAll(value, {{"$$", "$"}});
      variable.erase("value");
      variable["valueFrom"] = FromSecret(secret, key);
    }
  }
}

void MountSecret(Json& pod_template, const std::string& secret, const std::string& folder) {
  Mount(pod_template, {{"name", "podring-files"}, {"secret", {{"secretName", secret}}}}, folder);
}

void MountSecretKey(Json& pod_template, const std::string& secret, const std::string& key,
                    const std::string& folder) {
  const Json items = Json::array({{{"key", key}, {"path", key}}});
  Mount(pod_template,
        {{"name", "podring-" + absl::StrReplaceAll(key, {{".", "-"}})},
         {"secret", {{"secretName", secret}, {"items", items}}}},
        folder);
}

std::string ImageOf(const Json& pod) { return TextAt(MainContainer(pod), {"image"}); }

void InheritImage(const Json& pod, Json& pod_template) {
  OwnContainer(pod_template)["image"] = ImageOf(pod);
  Default(OwnContainer(pod_template), "imagePullPolicy",
          At(MainContainer(pod), {"imagePullPolicy"}));
  const Json& secrets = At(pod, {"spec", "imagePullSecrets"});
  if (!secrets.is_null()) Default(pod_template["spec"], "imagePullSecrets", secrets);
}

const Json& MainContainer(const Json& pod) {
  const Json& containers = At(pod, {"spec", "containers"});
  const std::string name = TextAt(pod, {"metadata", "annotations", kContainerAnnotation});
  for (const Json& container : containers) {
    if (TextAt(container, {"name"}) == name) return container;
  }
  return containers.empty() ? containers : containers.front();
}

std::vector<std::string> LastingMounts(const Json& pod_template) {
  constexpr std::array kFleeting = {"emptyDir",  "ephemeral", "secret",
                                    "configMap", "projected", "downwardAPI"};
  std::vector<std::string> folders;
  for (const Json& mount : At(MainContainer(pod_template), {"volumeMounts"})) {
    const auto lasts = [&](const Json& volume) {
      return volume["name"] == mount["name"] &&
             std::ranges::none_of(kFleeting,
                                  [&](const char* type) { return volume.contains(type); });
    };
    if (std::ranges::any_of(At(pod_template, {"spec", "volumes"}), lasts)) {
      folders.push_back(TextAt(mount, {"mountPath"}));
    }
  }
  return folders;
}

bool IsUnder(const std::string& path, std::span<const std::string> folders) {
  const auto with_slash = [](const std::string& text) {
    return (std::filesystem::path(text) / "").lexically_normal().string();
  };
  return std::ranges::any_of(folders, [&](const std::string& folder) {
    return with_slash(path).starts_with(with_slash(folder));
  });
}

}  // namespace podring::k8s
