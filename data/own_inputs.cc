#include "data/own_inputs.h"

#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <map>
#include <optional>
#include <system_error>
#include <utility>

#include "data/dataset.h"
#include "data/discovery/split_names.h"
#include "data/formats/images/files.h"
#include "models/files/output_folder.h"
#include "storage/location.h"
#include "storage/storage.h"

namespace podring {
namespace {

// Only then is a server asked, which may take long to prove out of reach.
bool OnSameKindOfStorage(std::string_view a, std::string_view b) {
  const storage::Location first(a);
  const storage::Location second(b);
  return first.s3() == second.s3() && first.nfs() == second.nfs();
}

// Equal for all names of one file or folder.
std::string PlaceOf(const storage::Entry& entry) {
  const storage::Location location(entry.uri);
  const std::filesystem::path path(location.path);
  if (location.s3()) return absl::StrCat(location.server, location.path);
  if (location.nfs()) {
    // The host is left out, as it may have several names. The inode also sees through links.
    return entry.folder ? (path / "").lexically_normal().string()
                        : absl::StrCat(entry.inode, ":", entry.version);
  }
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return entry.uri;
  return absl::StrCat(info.st_dev, ":", info.st_ino);
}

// Where the file's name is, and where the file is if that name is a link.
std::vector<std::string> FoldersAbove(const std::string& file) {
  std::vector<std::string> starts = {storage::Parent(file)};
  if (const storage::Location location(file); location.local()) {
    const std::filesystem::path path(location.path);
    std::error_code ignored;
    starts = {
        std::filesystem::canonical(std::filesystem::absolute(path, ignored).parent_path(), ignored),
        std::filesystem::canonical(path, ignored).parent_path()};
  }
  std::vector<std::string> folders;
  for (std::string folder : starts) {
    for (; storage::Parent(folder) != folder; folder = storage::Parent(folder)) {
      folders.push_back(folder);
    }
  }
  return folders;
}

std::vector<std::string> ImagesInTables(const Dataset& dataset) {
  std::vector<std::string> uris;
  for (const Reader& split : dataset.splits)
    std::ranges::move(split.source().ListedFiles(), std::back_inserter(uris));
  return uris;
}

// The URIs of the inputs that `output` could be, by their PlaceOf. An input that cannot be opened
// is for the command itself to report.
std::map<std::string, std::string> InputsNear(const std::string& output, const OwnInputs& inputs) {
  const auto near = [&](const std::string& uri) {
    return !uri.empty() && OnSameKindOfStorage(uri, output);
  };
  std::vector<std::string> named = inputs.files;
  for (const std::string& model : inputs.models) {
    named.insert(named.end(),
                 {model, storage::Join(model, kGraphFile), storage::Join(model, kWeightsFile)});
    if (storage::Name(model).ends_with(".podring")) {
      named.push_back(storage::Join(storage::Parent(model), kWeightsFile));
    }
  }
  std::vector<storage::Entry> entries;
  const std::vector<std::string> splits = {inputs.data.uri(), inputs.data.test_uri(),
                                           inputs.data.validation_uri()};
  if (std::ranges::any_of(splits, near)) {
    if (absl::StatusOr<Dataset> dataset = OpenDataset(inputs.data); dataset.ok()) {
      entries = std::move(dataset->files);
      // A table may name images in any folder.
      if (IsImageName(output))
        std::ranges::move(ImagesInTables(*dataset), std::back_inserter(named));
    } else if (inputs.data.has_windowing() || inputs.data.schema().has_windowing()) {
      OpenStored(inputs.data, entries).IgnoreError();
    }
    named.insert(named.end(), splits.begin(), splits.end());
  }
  for (const std::string& uri : named) {
    if (!near(uri)) continue;
    absl::StatusOr<storage::Entry> entry = storage::Stat(uri);
    if (entry.ok() && !entry->folder) entries.push_back(*std::move(entry));
  }
  std::map<std::string, std::string> places;
  for (const storage::Entry& entry : entries) {
    if (near(entry.uri)) places.emplace(PlaceOf(entry), entry.uri);
  }
  return places;
}

// What replacing `old` would change.
absl::StatusOr<std::vector<storage::Entry>> AtRisk(const storage::Entry& old) {
  std::vector<storage::Entry> at_risk = {old};
  if (old.folder) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<storage::Entry> listing, storage::List(old.uri));
    at_risk.insert(at_risk.end(), listing.begin(), listing.end());
  } else if (!IsAside(old)) {
    // A dataset lists its folders of images, and not each image.
    for (std::string& folder : FoldersAbove(old.uri)) {
      at_risk.push_back({.uri = std::move(folder), .folder = true});
    }
  }
  return at_risk;
}

}  // namespace

absl::Status CheckSparesInputs(std::string_view flag, const std::string& output,
                               const OwnInputs& inputs) {
  return CheckSparesInputs(flag, std::span(&output, 1), inputs);
}

absl::Status CheckSparesInputs(std::string_view flag, std::span<const std::string> outputs,
                               const OwnInputs& inputs) {
  std::optional<std::map<std::string, std::string>> places;
  for (const std::string& output : outputs) {
    const absl::StatusOr<storage::Entry> old = storage::Stat(output);
    if (absl::IsInternal(old.status())) return old.status();
    if (!old.ok()) continue;
    ABSL_ASSIGN_OR_RETURN(const std::vector<storage::Entry> at_risk, AtRisk(*old));
    if (!places) places = InputsNear(output, inputs);
    for (const storage::Entry& entry : at_risk) {
      const auto input = places->find(PlaceOf(entry));
      if (input == places->end()) continue;
      const std::string_view part = entry.folder && !old->folder ? "a part of " : "";
      return storage::BadFile(
          output, absl::StrCat("writing here would destroy ", part, "this command's own input, ",
                               input->second, "; choose another ", flag));
    }
  }
  return absl::OkStatus();
}

}  // namespace podring
