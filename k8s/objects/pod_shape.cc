#include "k8s/objects/pod_shape.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/text/quoted.h"
#include "common/text/spelling.h"

namespace podring::k8s {
namespace {

enum class Type { kText, kSwitch, kWhole, kQuantity, kTextMap, kQuantityMap, kObject, kObjects };

struct Shape;

struct Field {
  std::string_view key;
  Type type;
  const Shape* shape = nullptr;  // For kObject and kObjects.
  bool required = false;
};

struct Shape {
  std::vector<Field> fields;
  std::string_view other_keys;  // Valid, but not read by podring. Separated by spaces.
  // Kubernetes keeps adding keys here, so one that resembles no known key is left to the server.
  bool grows = false;
};

const Field kName{.key = "name", .type = Type::kText, .required = true};
const Shape kReference{{kName}};
const Shape kVariable{{kName, {"value", Type::kText}}, "valueFrom"};
const Shape kMount{{kName,
                    {.key = "mountPath", .type = Type::kText, .required = true},
                    {"readOnly", Type::kSwitch},
                    {"subPath", Type::kText},
                    {"subPathExpr", Type::kText}},
                   "mountPropagation recursiveReadOnly"};
const Shape kPort{{{"name", Type::kText}, {"containerPort", Type::kWhole}},
                  "hostIP hostPort protocol"};
const Shape kResources{{{"requests", Type::kQuantityMap}, {"limits", Type::kQuantityMap}},
                       "claims"};
const Shape kSecurity{
    {{"runAsUser", Type::kWhole},
     {"runAsGroup", Type::kWhole},
     {"fsGroup", Type::kWhole},
     {"runAsNonRoot", Type::kSwitch},
     {"privileged", Type::kSwitch},
     {"allowPrivilegeEscalation", Type::kSwitch},
     {"readOnlyRootFilesystem", Type::kSwitch}},
    "appArmorProfile capabilities fsGroupChangePolicy procMount seccompProfile "
    "seLinuxChangePolicy seLinuxOptions supplementalGroups supplementalGroupsPolicy sysctls "
    "windowsOptions",
    true};
const Shape kContainer{
    {{"name", Type::kText},
     {"image", Type::kText},
     {"imagePullPolicy", Type::kText},
     {"workingDir", Type::kText},
     {"env", Type::kObjects, &kVariable},
     {"ports", Type::kObjects, &kPort},
     {"volumeMounts", Type::kObjects, &kMount},
     {"resources", Type::kObject, &kResources},
     {"securityContext", Type::kObject, &kSecurity}},
    "args command envFrom lifecycle livenessProbe readinessProbe resizePolicy restartPolicy "
    "restartPolicyRules startupProbe stdin stdinOnce terminationMessagePath "
    "terminationMessagePolicy tty volumeDevices"};
const Shape kClaim{
    {{.key = "claimName", .type = Type::kText, .required = true}, {"readOnly", Type::kSwitch}}};
const Shape kVolume{{kName, {"persistentVolumeClaim", Type::kObject, &kClaim}},
                    "configMap csi downwardAPI emptyDir ephemeral hostPath image iscsi nfs "
                    "projected secret",
                    true};
const Shape kToleration{{{"key", Type::kText},
                         {"operator", Type::kText},
                         {"value", Type::kText},
                         {"effect", Type::kText},
                         {"tolerationSeconds", Type::kWhole}}};
const Shape kSpec{
    {{"containers", Type::kObjects, &kContainer},
     {"initContainers", Type::kObjects, &kContainer},
     {"volumes", Type::kObjects, &kVolume},
     {"securityContext", Type::kObject, &kSecurity},
     {"nodeSelector", Type::kTextMap},
     {"tolerations", Type::kObjects, &kToleration},
     {"imagePullSecrets", Type::kObjects, &kReference},
     {"serviceAccountName", Type::kText},
     {"schedulerName", Type::kText},
     {"automountServiceAccountToken", Type::kSwitch}},
    "activeDeadlineSeconds affinity dnsConfig dnsPolicy enableServiceLinks ephemeralContainers "
    "hostAliases hostIPC hostNetwork hostPID hostUsers hostname hostnameOverride nodeName os "
    "overhead preemptionPolicy priority priorityClassName readinessGates resourceClaims resources "
    "restartPolicy runtimeClassName schedulingGates serviceAccount setHostnameAsFQDN "
    "shareProcessNamespace subdomain terminationGracePeriodSeconds topologySpreadConstraints",
    true};

// These belong to one pod, as `kubectl get` prints it, and are dropped.
constexpr std::string_view kIdentityKeys =
    "name generateName namespace ownerReferences uid resourceVersion generation selfLink "
    "creationTimestamp deletionTimestamp deletionGracePeriodSeconds managedFields finalizers";
const Shape kMetadata{{{"labels", Type::kTextMap}, {"annotations", Type::kTextMap}}, kIdentityKeys};
const Shape kPod{{{"kind", Type::kText},
                  {"metadata", Type::kObject, &kMetadata},
                  {"spec", Type::kObject, &kSpec}},
                 "apiVersion status"};
const Shape kPodTemplate{
    {{"kind", Type::kText},
     {.key = "template", .type = Type::kObject, .shape = &kPod, .required = true}},
    "apiVersion metadata"};

std::string Below(std::string_view path, std::string_view key) {
  return absl::StrCat(path, path.empty() ? "" : ".", key);
}

absl::Status Expect(bool holds, std::string_view path, std::string_view expected) {
  if (holds) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(path, " must be ", expected));
}

std::vector<std::string_view> KnownKeys(const Shape& shape) {
  std::vector<std::string_view> known = absl::StrSplit(shape.other_keys, ' ', absl::SkipEmpty());
  for (const Field& field : shape.fields) known.push_back(field.key);
  return known;
}

// Wrong indentation moves a key to a neighbouring level.
bool BelongsElsewhere(std::string_view key) {
  return std::ranges::any_of(
      std::array{&kPod, &kMetadata, &kSpec, &kContainer, &kMount},
      [key](const Shape* shape) { return std::ranges::count(KnownKeys(*shape), key) > 0; });
}

absl::Status CheckKeys(const Json& object, const Shape& shape, std::string_view path) {
  const std::vector<std::string_view> known = KnownKeys(shape);
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (std::ranges::find(known, key) != known.end()) continue;
    const std::string_view nearest = NearestWord(key, known);
    const bool slip = IsSlipFor(key, nearest);
    if (shape.grows && !slip && !BelongsElsewhere(key)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("unknown key ", Quoted(Below(path, key)), "; ",
                     slip ? absl::StrCat("did you mean '", nearest, "'?")
                          : "check its spelling and indentation"));
  }
  return absl::OkStatus();
}

absl::Status Conform(Json& value, Type type, const Shape* shape, const std::string& path);

absl::Status ConformObject(Json& object, const Shape& shape, const std::string& path) {
  ABSL_RETURN_IF_ERROR(Expect(object.is_object(), path, "a mapping of keys to values"));
  ABSL_RETURN_IF_ERROR(CheckKeys(object, shape, path));
  std::erase_if(object.get_ref<Json::object_t&>(),
                [](const auto& member) { return member.second.is_null(); });
  for (const Field& field : shape.fields) {
    const std::string field_path = Below(path, field.key);
    if (const auto member = object.find(field.key); member != object.end()) {
      ABSL_RETURN_IF_ERROR(Conform(*member, field.type, field.shape, field_path));
    } else if (field.required) {
      return absl::InvalidArgumentError(absl::StrCat(field_path, " is missing"));
    }
  }
  return absl::OkStatus();
}

absl::Status ConformMap(Json& map, Type type, const std::string& path) {
  ABSL_RETURN_IF_ERROR(Expect(map.is_object(), path, "a mapping of keys to values"));
  for (auto& [key, value] : map.get_ref<Json::object_t&>()) {
    if (value.is_null() && type == Type::kText) value = "";
    ABSL_RETURN_IF_ERROR(Conform(value, type, nullptr, absl::StrCat(path, "[", Quoted(key), "]")));
  }
  return absl::OkStatus();
}

absl::Status Conform(Json& value, Type type, const Shape* shape, const std::string& path) {
  switch (type) {
    case Type::kText:
      // Not converted: by now 1.10 is 1.1, and `yes` is true.
      return Expect(value.is_string(), path, "text; put it in quotes");
    case Type::kSwitch:
      return Expect(value.is_boolean(), path, "true or false, without quotes");
    case Type::kWhole:
      return Expect(value.is_number_integer(), path, "a whole number, without quotes");
    case Type::kQuantity:
      if (value.is_number()) value = value.dump();
      return Expect(value.is_string(), path, "a quantity such as 2, 500m or 4Gi");
    case Type::kTextMap:
      return ConformMap(value, Type::kText, path);
    case Type::kQuantityMap:
      return ConformMap(value, Type::kQuantity, path);
    case Type::kObject:
      return ConformObject(value, *shape, path);
    case Type::kObjects:
      ABSL_RETURN_IF_ERROR(Expect(value.is_array(), path, "a list; start each item with '- '"));
      for (size_t i = 0; i < value.size(); ++i) {
        ABSL_RETURN_IF_ERROR(ConformObject(value[i], *shape, absl::StrCat(path, "[", i, "]")));
      }
      break;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Json> ExtractPod(Json document) {
  if (!document.is_object()) {
    return absl::InvalidArgumentError("expected a Pod, with `metadata` or `spec` at the top");
  }
  const std::string kind = TextAt(document, {"kind"});
  const bool wrapped =
      kind.empty() ? document.contains("template") : absl::EqualsIgnoreCase(kind, "PodTemplate");
  if (!wrapped && !kind.empty() && !absl::EqualsIgnoreCase(kind, "Pod")) {
    return absl::InvalidArgumentError(
        absl::StrCat("kind must be Pod or PodTemplate, not ", Quoted(kind)));
  }
  ABSL_RETURN_IF_ERROR(ConformObject(document, wrapped ? kPodTemplate : kPod, ""));

  const Json& source = wrapped ? document["template"] : document;
  Json pod = Json::object();
  for (const char* part : {"metadata", "spec"}) pod[part] = source.value(part, Json::object());
  for (const std::string_view key : absl::StrSplit(kIdentityKeys, ' ')) pod["metadata"].erase(key);
  return pod;
}

}  // namespace podring::k8s
