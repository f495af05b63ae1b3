#include "k8s/objects/pod_flags.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "common/text/quoted.h"
#include "k8s/api/syntax.h"

namespace podring::k8s {
namespace {

struct VolumeForm {
  Volume::Type type;
  std::string_view syntax;  // Its fields that start with '/' are absolute paths.
};

constexpr auto kVolumeForms = std::to_array<VolumeForm>({
    {Volume::Type::kClaim, "claim:NAME:/MOUNT"},
    {Volume::Type::kNfs, "nfs:SERVER:/EXPORT:/MOUNT"},
    {Volume::Type::kHostPath, "hostPath:/PATH:/MOUNT"},
    {Volume::Type::kEmptyDir, "emptyDir:/MOUNT"},
    {Volume::Type::kSecret, "secret:NAME:/MOUNT"},
});

absl::Status Expected(std::string_view form, std::string_view text) {
  return absl::InvalidArgumentError(absl::StrCat("expected ", form, ", not ", Quoted(text)));
}

// At colons, but not those of an IPv6 address in brackets.
std::vector<std::string> SplitFields(std::string_view text) {
  std::vector<std::string> fields(1);
  for (const char letter : text) {
    std::string& field = fields.back();
    if (letter == ':' && (!field.starts_with('[') || field.ends_with(']'))) {
      fields.emplace_back();
    } else {
      field += letter;
    }
  }
  return fields;
}

absl::Status ParseMountOptions(std::string_view text, Volume& volume) {
  constexpr std::string_view kSubPath = "subPath=";
  for (const std::string_view option : absl::StrSplit(text, ',')) {
    if (absl::EqualsIgnoreCase(option, "ro")) {
      volume.read_only = true;
    } else if (absl::StartsWithIgnoreCase(option, kSubPath) && option.size() > kSubPath.size()) {
      volume.sub_path = option.substr(kSubPath.size());
    } else {
      return Expected("ro or subPath=DIR after the mount path", option);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Volume> ParseVolume(std::string_view text) {
  const std::vector<std::string> fields = SplitFields(text);
  const std::string type = absl::EqualsIgnoreCase(fields[0], "pvc") ? "claim:" : fields[0] + ":";
  const auto form = std::ranges::find_if(kVolumeForms, [&](const VolumeForm& known) {
    return absl::StartsWithIgnoreCase(known.syntax, type);
  });
  if (form == kVolumeForms.end()) {
    const auto syntax = [](std::string* out, const VolumeForm& known) { *out += known.syntax; };
    return Expected(absl::StrJoin(kVolumeForms, " or ", syntax), text);
  }

  const std::vector<std::string> wanted = SplitFields(form->syntax);
  const size_t count = wanted.size();
  bool fits = fields.size() == count || fields.size() == count + 1;
  for (size_t i = 1; fits && i < count; ++i) {
    fits = !fields[i].empty() && fields[i].starts_with('/') == wanted[i].starts_with('/');
  }
  if (!fits) return Expected(absl::StrCat(form->syntax, "[:ro,subPath=DIR]"), text);

  Volume volume{.type = form->type, .mount_path = fields[count - 1]};
  if (volume.type != Volume::Type::kEmptyDir) volume.source = fields[count - 2];
  if (volume.type == Volume::Type::kNfs) volume.server = fields[1];
  if (fields.size() > count) {
    ABSL_RETURN_IF_ERROR(ParseMountOptions(fields.back(), volume));
  }
  return volume;
}

absl::StatusOr<Toleration> ParseToleration(std::string_view text) {
  const std::vector<std::string_view> fields = absl::StrSplit(text, ':');
  const std::vector<std::string_view> taint = absl::StrSplit(fields[0], '=');
  if (fields.size() > 2 || taint.size() > 2 || taint[0].empty()) {
    return Expected("KEY[=VALUE][:EFFECT]", text);
  }
  ABSL_RETURN_IF_ERROR(CheckQualifiedKey("KEY in KEY[=VALUE][:EFFECT]", taint[0]));
  Toleration toleration{.key = std::string(taint[0])};
  if (taint.size() == 2) {
    ABSL_RETURN_IF_ERROR(CheckLabelValue("VALUE in KEY[=VALUE][:EFFECT]", taint[1]));
    toleration.value = taint[1];
  }
  if (fields.size() == 1) return toleration;
  for (const char* effect : {"NoSchedule", "PreferNoSchedule", "NoExecute"}) {
    if (absl::EqualsIgnoreCase(fields[1], effect)) {
      toleration.effect = effect;
      return toleration;
    }
  }
  return Expected("KEY[=VALUE][:EFFECT] with NoSchedule, PreferNoSchedule or NoExecute", text);
}

absl::StatusOr<SecretKey> ParseSecretKey(std::string_view text) {
  const std::vector<std::string> fields = absl::StrSplit(text, ':');
  if (fields.size() != 2 || !CheckObjectName("", fields[0]).ok() ||
      !CheckSecretKey("", fields[1]).ok()) {
    return absl::InvalidArgumentError(
        "expected SECRET:KEY, a Secret's lower-case name and one of its keys");
  }
  return SecretKey{fields[0], fields[1]};
}

}  // namespace podring::k8s
