#include "k8s/objects/pod_template.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <utf8_validity.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "common/text/quoted.h"
#include "k8s/api/syntax.h"
#include "k8s/api/yaml.h"
#include "k8s/objects/pod_shape.h"
#include "k8s/objects/pod_volumes.h"

namespace podring::k8s {
namespace {

absl::Status Prefixed(std::string_view prefix, const absl::Status& status) {
  return absl::InvalidArgumentError(absl::StrCat(prefix, status.message()));
}

absl::StatusOr<Json> ReadTemplate(const std::string& source) {
  if (source.empty()) return ExtractPod(Json::object());
  const bool is_inline = absl::StripLeadingAsciiWhitespace(source).starts_with('{');
  absl::StatusOr<Json> document = is_inline ? ParseYaml(source) : ReadYamlFile(source);
  if (!document.ok()) return Prefixed("pod template: ", document.status());
  absl::StatusOr<Json> pod = ExtractPod(*std::move(document));
  if (pod.ok()) return pod;
  return Prefixed(absl::StrCat("pod template: ", is_inline ? "" : source + ": "), pod.status());
}

absl::Status PutContainerFirst(const std::string& name, Json& spec) {
  Json& containers = spec["containers"];
  if (containers.empty()) containers.push_back({{"name", name.empty() ? "podring" : name}});
  if (TextAt(containers[0], {"name"}).empty()) containers[0]["name"] = "podring";

  std::vector<std::string> names;
  for (const Json& container : containers) {
    names.push_back(TextAt(container, {"name"}));
    ABSL_RETURN_IF_ERROR(CheckDnsLabel("the name of a pod template's container", names.back()));
    if (std::ranges::count(names, names.back()) > 1) {
      return absl::InvalidArgumentError(absl::StrCat("the pod template has two containers named ",
                                                     Quoted(names.back()), "; rename one"));
    }
  }
  if (name.empty()) return absl::OkStatus();
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    return absl::InvalidArgumentError(absl::StrCat("the pod template has no container ",
                                                   Quoted(name), "; choose from ",
                                                   absl::StrJoin(names, ", ")));
  }
  const auto chosen = containers.begin() + (found - names.begin());
  std::rotate(containers.begin(), chosen, chosen + 1);
  return absl::OkStatus();
}

// Replaces the items that agree with `item` in all of `keys`, or else appends it. The place is
// kept, since a variable can refer only to those before it.
void Upsert(Json& list, const Json& item, std::initializer_list<std::string_view> keys) {
  bool replaced = false;
  for (Json& other : list) {
    const auto agree = [&](std::string_view key) {
      return TextAt(other, {key}) == TextAt(item, {key});
    };
    if (std::ranges::all_of(keys, agree)) {
      other = item;
      replaced = true;
    }
  }
  if (!replaced) list.push_back(item);
}

absl::Status CheckLabels(std::string_view kind, const Json& labels) {
  for (const auto& label : labels.items()) {
    ABSL_RETURN_IF_ERROR(CheckQualifiedKey(absl::StrCat("a ", kind, "'s key"), label.key()));
    ABSL_RETURN_IF_ERROR(CheckLabelValue(absl::StrCat("the value of ", kind, " ", label.key()),
                                         label.value().get<std::string>()));
  }
  return absl::OkStatus();
}

absl::Status SetMetadata(const PodSettings& settings, Json& metadata) {
  for (const auto& [key, value] : settings.labels) metadata["labels"][key] = value;
  for (const auto& [key, value] : settings.annotations) metadata["annotations"][key] = value;

  ABSL_RETURN_IF_ERROR(CheckLabels("label", At(metadata, {"labels"})));
  for (const auto& annotation : At(metadata, {"annotations"}).items()) {
    // Unlike a label's, its domain may have capitals.
    ABSL_RETURN_IF_ERROR(
        CheckQualifiedKey("an annotation's key", absl::AsciiStrToLower(annotation.key())));
  }
  for (const char* kind : {"labels", "annotations"}) {
    for (const auto& entry : At(metadata, {kind}).items()) {
      if (absl::StartsWithIgnoreCase(entry.key(), kOwnPrefix)) {
        return absl::InvalidArgumentError(absl::StrCat(kind, " that start with ", kOwnPrefix,
                                                       " are podring's own; rename ",
                                                       Quoted(entry.key())));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status SetPlacement(const PodSettings& settings, Json& spec) {
  if (!settings.scheduler.empty()) spec["schedulerName"] = settings.scheduler;
  for (const auto& [key, value] : settings.node_selector) spec["nodeSelector"][key] = value;
  for (const Toleration& toleration : settings.tolerations) {
    Json item = {{"operator", toleration.value.has_value() ? "Equal" : "Exists"},
                 {"key", toleration.key}};
    if (toleration.value.has_value()) item["value"] = *toleration.value;
    if (!toleration.effect.empty()) item["effect"] = toleration.effect;
    // Two values of one key are two taints that may both be tolerated.
    Upsert(spec["tolerations"], item, {"key", "value", "effect"});
  }
  return CheckLabels("node selector", At(spec, {"nodeSelector"}));
}

absl::Status SetCredentials(const PodSettings& settings, Json& spec) {
  if (!settings.service_account.empty()) {
    ABSL_RETURN_IF_ERROR(CheckObjectName("a service account's name", settings.service_account));
    spec["serviceAccountName"] = settings.service_account;
    spec.erase("serviceAccount");  // The older spelling.
  }
  for (const std::string& secret : settings.pull_secrets) {
    ABSL_RETURN_IF_ERROR(CheckObjectName("a pull secret's name", secret));
    Upsert(spec["imagePullSecrets"], {{"name", secret}}, {"name"});
  }
  return absl::OkStatus();
}

absl::Status SetImage(const PodSettings& settings, Json& container) {
  if (!settings.image.empty()) container["image"] = settings.image;
  // The server takes any text here, and only the node would refuse it.
  const std::string image = TextAt(container, {"image"});
  if (!std::ranges::all_of(image, [](char letter) {
        return absl::ascii_isalnum(letter) || absl::StrContains("._-/:@[]", letter);
      })) {
    return absl::InvalidArgumentError(absl::StrCat(
        "an image must be [REGISTRY/]NAME[:TAG], without spaces or quotes, not ", Quoted(image)));
  }

  const std::string policy =
      settings.pull_policy.empty() ? TextAt(container, {"imagePullPolicy"}) : settings.pull_policy;
  if (policy.empty()) return absl::OkStatus();
  for (const char* known : {"Always", "IfNotPresent", "Never"}) {
    if (absl::EqualsIgnoreCase(policy, known)) {
      container["imagePullPolicy"] = known;
      return absl::OkStatus();
    }
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "the image pull policy must be Always, IfNotPresent or Never, not ", Quoted(policy)));
}

absl::Status SetEnvironment(const PodSettings& settings, Json& container) {
  for (const auto& [name, value] : settings.environment) {
    ABSL_RETURN_IF_ERROR(CheckVariableName("a variable's name", name));
    Upsert(container["env"], {{"name", name}, {"value", Literal(value)}}, {"name"});
  }
  for (const auto& [name, source] : settings.secret_environment) {
    ABSL_RETURN_IF_ERROR(CheckVariableName("a variable's name", name));
    if (settings.environment.contains(name)) {
      return absl::InvalidArgumentError(
          absl::StrCat("variable ", name, " has both a value and a Secret; drop one"));
    }
    Json variable = {{"name", name}};
    variable["valueFrom"]["secretKeyRef"] = {{"name", source.secret}, {"key", source.key}};
    Upsert(container["env"], variable, {"name"});
  }
  return absl::OkStatus();
}

absl::Status SetResources(const PodSettings& settings, Json& container) {
  const bool sets_cpu = !settings.cpu_request.empty() || !settings.cpu_limit.empty();
  for (const auto& [bound, cpu] :
       {std::pair("requests", settings.cpu_request), std::pair("limits", settings.cpu_limit)}) {
    if (!cpu.empty()) {
      ABSL_RETURN_IF_ERROR(CheckQuantity("a number of CPUs", cpu));
      container["resources"][bound]["cpu"] = cpu;
    } else if (sets_cpu && At(container, {"resources", bound}).contains("cpu")) {
      container["resources"][bound].erase("cpu");
    }
    if (settings.memory_bytes.has_value()) {
      constexpr int64_t kMebibyte = 1 << 20;
      const int64_t bytes = *settings.memory_bytes;
      container["resources"][bound]["memory"] =
          bytes % kMebibyte == 0 ? absl::StrCat(bytes / kMebibyte, "Mi") : absl::StrCat(bytes);
    }
  }
  return absl::OkStatus();
}

// Other bytes cannot be written as JSON.
absl::Status CheckUtf8(const Json& value, const std::string& path) {
  if (value.is_string() && !utf8_range::IsStructurallyValid(value.get_ref<const std::string&>())) {
    return absl::InvalidArgumentError(absl::StrCat("the pod's ", path, " is not UTF-8 text"));
  }
  if (!value.is_structured()) return absl::OkStatus();
  for (const auto& member : value.items()) {
    ABSL_RETURN_IF_ERROR(
        CheckUtf8(member.value(), absl::StrCat(path, path.empty() ? "" : ".", member.key())));
  }
  return absl::OkStatus();
}

}  // namespace

std::string Literal(std::string_view text) { return absl::StrReplaceAll(text, {{"$", "$$"}}); }

absl::StatusOr<Json> PodTemplate(const PodSettings& settings) {
  ABSL_ASSIGN_OR_RETURN(Json pod, ReadTemplate(settings.pod_template));
  Json& spec = pod["spec"];
  ABSL_RETURN_IF_ERROR(PutContainerFirst(settings.container, spec));
  ABSL_RETURN_IF_ERROR(SetMetadata(settings, pod["metadata"]));
  ABSL_RETURN_IF_ERROR(SetPlacement(settings, spec));
  ABSL_RETURN_IF_ERROR(SetCredentials(settings, spec));
  ABSL_RETURN_IF_ERROR(AddVolumes(settings.volumes, spec));
  Json& container = spec["containers"][0];
  ABSL_RETURN_IF_ERROR(SetImage(settings, container));
  ABSL_RETURN_IF_ERROR(SetEnvironment(settings, container));
  ABSL_RETURN_IF_ERROR(SetResources(settings, container));
  ABSL_RETURN_IF_ERROR(CheckUtf8(pod, ""));
  return pod;
}

}  // namespace podring::k8s
