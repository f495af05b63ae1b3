#include "driver/cli/submission/script_bundle.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <utf8_validity.h>

#include <filesystem>
#include <limits>

#include "driver/clusters/job_files.h"
#include "k8s/objects/objects.h"
#include "storage/location.h"

namespace podring {

bool ScriptBundle::Takes(const std::string& uri) const {
  const storage::Location location(uri);
  if (!location.local()) return true;
  return location.scheme != "local" && !k8s::IsUnder(std::string(location.path), mounts_);
}

absl::StatusOr<std::string> ScriptBundle::Add(const std::string& uri) {
  if (!Takes(uri)) return uri;
  ABSL_ASSIGN_OR_RETURN(const storage::Entry entry, storage::Stat(uri));
  const storage::Location location(uri);
  const std::string source =
      location.local() ? std::filesystem::absolute(location.path).lexically_normal().string() : uri;
  std::string name = storage::Name(source);
  const auto [earlier, is_new] = sources_.emplace(name, source);
  if (is_new) {
    ABSL_RETURN_IF_ERROR(AddTree(entry, name));
  }
  if (earlier->second == source) return name;
  return storage::BadFile(uri, absl::StrCat("has the name of ", earlier->second, "; rename one"));
}

absl::Status ScriptBundle::AddTree(const storage::Entry& entry, const std::string& path) {
  if (!utf8_range::IsStructurallyValid(path)) {
    return storage::BadFile(entry.uri, "has a name that is not UTF-8; rename it");
  }
  if (entry.folder) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<storage::Entry> entries, storage::List(entry.uri));
    for (const storage::Entry& inner : entries) {
      const std::string name = inner.name();
      if (name.starts_with('.') || name == "__pycache__") continue;
      ABSL_RETURN_IF_ERROR(AddTree(inner, absl::StrCat(path, "/", name)));
    }
    return absl::OkStatus();
  }
  bytes_ += entry.size;
  if (bytes_ > kMaxJobFilesBytes) {
    return storage::BadFile(entry.uri,
                            absl::StrCat("takes the script's files past ", kMaxJobFilesBytes >> 20,
                                         " MiB; put large ones on a volume"));
  }
  proto::PlaceFiles::File& file = *files_.add_files();
  file.set_path(path);
  ABSL_ASSIGN_OR_RETURN(*file.mutable_contents(), storage::ReadFile(entry.uri, entry.size));
  return absl::OkStatus();
}

absl::Status UnpackScriptBundle(const std::string& uri) {
  ABSL_ASSIGN_OR_RETURN(const std::string bytes,
                        storage::ReadFile(uri, std::numeric_limits<int>::max()));
  proto::PlaceFiles files;
  if (!files.ParseFromString(bytes)) return storage::BadFile(uri, "is damaged; submit it again");
  return PlaceHere(files);
}

absl::Status PlaceHere(const proto::PlaceFiles& files) {
  for (const proto::PlaceFiles::File& file : files.files()) {
    ABSL_RETURN_IF_ERROR(storage::WriteFile(file.path(), file.contents()));
    if (!file.executable()) continue;
    std::filesystem::permissions(file.path(), std::filesystem::perms::owner_exec,
                                 std::filesystem::perm_options::add);
  }
  return absl::OkStatus();
}

}  // namespace podring
