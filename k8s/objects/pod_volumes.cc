#include "k8s/objects/pod_volumes.h"

#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "common/text/quoted.h"
#include "k8s/api/syntax.h"

namespace podring::k8s {
namespace {

absl::Status CheckAbsolute(std::string_view what, std::string_view path) {
  if (path.starts_with('/')) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(what, " must start with '/', not ", Quoted(path)));
}

absl::StatusOr<std::string> NormalMountPath(const std::string& path) {
  ABSL_RETURN_IF_ERROR(CheckAbsolute("a mount path", path));
  const std::string normal = std::filesystem::path(path).lexically_normal();
  if (normal.find_first_not_of('/') == normal.npos) {
    return absl::InvalidArgumentError("a volume cannot be mounted at '/'; name a folder");
  }
  return std::string(absl::StripSuffix(normal, "/"));
}

absl::StatusOr<Json> ClaimPerPod(const Volume& volume) {
  ABSL_RETURN_IF_ERROR(CheckQuantity("the size of a claim for each pod", volume.size));
  Json claim;
  claim["accessModes"].push_back("ReadWriteOnce");
  claim["resources"]["requests"]["storage"] = volume.size;
  if (!volume.storage_class.empty()) claim["storageClassName"] = volume.storage_class;
  return claim;
}

// An item of spec.volumes, but for its name.
absl::StatusOr<Json> Source(const Volume& volume) {
  Json source;
  switch (volume.type) {
    case Volume::Type::kClaim:
      ABSL_RETURN_IF_ERROR(CheckObjectName("a claim's name", volume.source));
      source["persistentVolumeClaim"]["claimName"] = volume.source;
      break;
    case Volume::Type::kClaimPerPod: {
      ABSL_ASSIGN_OR_RETURN(source["ephemeral"]["volumeClaimTemplate"]["spec"],
                            ClaimPerPod(volume));
      break;
    }
    case Volume::Type::kNfs:
      if (volume.server.empty()) return absl::InvalidArgumentError("an NFS volume needs a server");
      ABSL_RETURN_IF_ERROR(CheckAbsolute("an NFS export", volume.source));
      source["nfs"] = {{"server", volume.server}, {"path", volume.source}};
      break;
    case Volume::Type::kHostPath:
      ABSL_RETURN_IF_ERROR(CheckAbsolute("a host path", volume.source));
      source["hostPath"]["path"] = volume.source;
      if (!volume.host_path_type.empty()) source["hostPath"]["type"] = volume.host_path_type;
      break;
    case Volume::Type::kEmptyDir:
      source["emptyDir"] = Json::object();
      if (!volume.medium.empty()) {
        // The server takes any word here, and only the node would refuse it.
        const bool memory = absl::EqualsIgnoreCase(volume.medium, "Memory");
        if (!memory && !volume.medium.starts_with("HugePages")) {
          return absl::InvalidArgumentError(absl::StrCat(
              "an emptyDir's medium must be Memory or HugePages, not ", Quoted(volume.medium)));
        }
        source["emptyDir"]["medium"] = memory ? "Memory" : volume.medium;
      }
      if (!volume.size.empty()) {
        ABSL_RETURN_IF_ERROR(CheckQuantity("an emptyDir's size", volume.size));
        source["emptyDir"]["sizeLimit"] = volume.size;
      }
      break;
    case Volume::Type::kSecret:
      ABSL_RETURN_IF_ERROR(CheckObjectName("a Secret's name", volume.source));
      source["secret"]["secretName"] = volume.source;
      break;
  }
  return source;
}

// An item of volumeMounts, but for its name.
absl::StatusOr<Json> Mount(const Volume& volume) {
  Json mount;
  ABSL_ASSIGN_OR_RETURN(mount["mountPath"], NormalMountPath(volume.mount_path));
  if (volume.read_only) mount["readOnly"] = true;
  if (!volume.sub_path.empty() && !volume.sub_path_expression.empty()) {
    return absl::InvalidArgumentError(absl::StrCat("the mount at ", Quoted(volume.mount_path),
                                                   " has both subPath and subPathExpr; drop one"));
  }
  const bool expression = volume.sub_path.empty();
  const std::string& sub_path = expression ? volume.sub_path_expression : volume.sub_path;
  if (sub_path.starts_with('/') || absl::StrContains(absl::StrCat("/", sub_path, "/"), "/../")) {
    return absl::InvalidArgumentError(
        absl::StrCat("a subPath must be relative and without '..', not ", Quoted(sub_path)));
  }
  if (!sub_path.empty()) mount[expression ? "subPathExpr" : "subPath"] = sub_path;
  return mount;
}

Json* FindVolume(Json& spec, std::initializer_list<std::string_view> path, std::string_view text) {
  for (Json& volume : spec["volumes"]) {
    if (TextAt(volume, path) == text) return &volume;
  }
  return nullptr;
}

std::string UnusedName(std::span<const Volume> volumes, Json& spec) {
  for (int number = 1;; ++number) {
    std::string name = absl::StrCat("volume-", number);
    if (FindVolume(spec, {"name"}, name) == nullptr &&
        std::ranges::find(volumes, name, &Volume::name) == volumes.end()) {
      return name;
    }
  }
}

// Removes volume `from`, and points the mounts that used it to volume `to`.
void Merge(const std::string& from, const std::string& to, Json& spec) {
  std::erase_if(spec["volumes"].get_ref<Json::array_t&>(),
                [&](const Json& volume) { return volume["name"] == from; });
  for (const char* list : {"containers", "initContainers"}) {
    if (!spec.contains(list)) continue;
    for (Json& container : spec[list]) {
      if (!container.contains("volumeMounts")) continue;
      for (Json& mount : container["volumeMounts"]) {
        if (mount["name"] == from) mount["name"] = to;
      }
    }
  }
}

// Returns the name to mount. A pod with one claim in two volumes never starts on many clusters.
absl::StatusOr<std::string> Declare(const Volume& volume, Json source, std::string name,
                                    Json& spec) {
  const Json* twin = volume.type == Volume::Type::kClaim
                         ? FindVolume(spec, {"persistentVolumeClaim", "claimName"}, volume.source)
                         : nullptr;
  if (twin == nullptr || TextAt(*twin, {"name"}) == name) {
    source["name"] = name;
    Json* namesake = FindVolume(spec, {"name"}, name);
    (namesake == nullptr ? spec["volumes"].emplace_back() : *namesake) = std::move(source);
    return name;
  }
  if (At(*twin, {"persistentVolumeClaim", "readOnly"}) == true && !volume.read_only) {
    return absl::InvalidArgumentError(
        absl::StrCat("the pod template makes claim ", Quoted(volume.source),
                     " read-only, so its mount at ", Quoted(volume.mount_path), " must be too"));
  }
  std::string twin_name = TextAt(*twin, {"name"});
  Merge(name, twin_name, spec);
  return twin_name;
}

absl::Status CheckDistinct(const Json& mounts) {
  std::set<std::string> paths;
  for (const Json& mount : mounts) {
    const std::string path = TextAt(mount, {"mountPath"});
    if (!paths.insert(path).second) {
      return absl::InvalidArgumentError(
          absl::StrCat("two volumes are mounted at ", Quoted(path), "; give each its own path"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status AddVolumes(std::span<const Volume> volumes, Json& spec) {
  Json& mounts = spec["containers"][0]["volumeMounts"];
  if (mounts.is_null()) mounts = Json::array();
  for (Json& mount : mounts) {
    ABSL_ASSIGN_OR_RETURN(mount["mountPath"], NormalMountPath(TextAt(mount, {"mountPath"})));
  }

  Json added = Json::array();
  std::map<std::string, Json> sources;
  for (const Volume& volume : volumes) {
    const std::string name = volume.name.empty() ? UnusedName(volumes, spec) : volume.name;
    ABSL_RETURN_IF_ERROR(CheckDnsLabel("a volume's name", name));
    ABSL_ASSIGN_OR_RETURN(Json source, Source(volume));
    if (!volume.name.empty() && sources.emplace(name, source).first->second != source) {
      return absl::InvalidArgumentError(
          absl::StrCat("two volumes are named ", Quoted(name), "; rename one"));
    }
    ABSL_ASSIGN_OR_RETURN(Json mount, Mount(volume));
    ABSL_ASSIGN_OR_RETURN(mount["name"], Declare(volume, std::move(source), name, spec));
    std::erase_if(mounts.get_ref<Json::array_t&>(), [&](const Json& other) {
      return other["name"] == mount["name"] && other["mountPath"] == mount["mountPath"];
    });
    added.push_back(std::move(mount));
  }

  mounts.insert(mounts.end(), added.begin(), added.end());
  ABSL_RETURN_IF_ERROR(CheckDistinct(mounts));
  if (mounts.empty()) spec["containers"][0].erase("volumeMounts");
  return absl::OkStatus();
}

}  // namespace podring::k8s
