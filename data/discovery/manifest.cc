#include "data/discovery/manifest.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <google/protobuf/json/json.h>

#include <algorithm>
#include <string>

#include "data/formats/batch.h"

namespace podring {
namespace {

namespace json = google::protobuf::json;

constexpr int kFormatVersion = 1;
constexpr int64_t kMaxBytes = 64 << 20;

}  // namespace

absl::Status WriteManifest(std::string_view folder, proto::Manifest manifest) {
  manifest.set_format_version(kFormatVersion);
  std::string text;
  ABSL_RETURN_IF_ERROR(json::MessageToJsonString(
      manifest, &text, {.add_whitespace = true, .preserve_proto_field_names = true}));
  return storage::WriteFile(storage::Join(folder, kManifestName), text);
}

absl::StatusOr<std::optional<proto::Manifest>> ReadManifest(
    std::span<const storage::Entry> listing) {
  const auto find = [&](std::string_view name) {
    const auto entry = std::ranges::find(listing, name, &storage::Entry::name);
    return entry == listing.end() ? nullptr : &*entry;
  };
  const storage::Entry* file = find(kManifestName);
  // Spark's own sign of a job under way.
  const storage::Entry* begun = file != nullptr ? file : find(kStagingPrefix);
  if (begun != nullptr && find(kSuccessName) == nullptr) {
    return storage::BadFile(storage::Parent(begun->uri),
                            "has no _SUCCESS file, so the job that wrote it has not finished; "
                            "wait for it or run it again");
  }
  if (file == nullptr) return std::nullopt;

  ABSL_ASSIGN_OR_RETURN(const std::string text, storage::ReadFile(file->uri, kMaxBytes));
  proto::Manifest manifest;
  const absl::Status parsed =
      json::JsonStringToMessage(text, &manifest, {.ignore_unknown_fields = true});
  if (manifest.format_version() > kFormatVersion) {
    return storage::BadFile(file->uri,
                            absl::StrCat("has format version ", manifest.format_version(),
                                         "; upgrade podring to read it"));
  }
  if (!parsed.ok() || manifest.format_version() < 1 || manifest.classes() > kMaxClasses) {
    return storage::BadFile(file->uri, "is damaged; remove it, or prepare the dataset again");
  }
  return manifest;
}

}  // namespace podring
