#include "data/idx_folder.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "data/files.h"

namespace podring {
namespace {

namespace fs = std::filesystem;

using Listing = std::vector<fs::path>;

constexpr std::string_view kTrainImages = "train-images-idx3-ubyte";
constexpr std::string_view kTrainLabels = "train-labels-idx1-ubyte";
constexpr std::string_view kTestImages = "t10k-images-idx3-ubyte";
constexpr std::string_view kTestLabels = "t10k-labels-idx1-ubyte";

// Sorted, so that every executor makes the same choices.
Listing List(const fs::path& folder, std::error_code& error) {
  Listing listing;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    listing.push_back(entry->path());
  }
  std::ranges::sort(listing);
  return listing;
}

// Empty for a file or an unreadable folder, such as a volume's lost+found.
Listing ListIfPossible(const fs::path& folder) {
  std::error_code ignored;
  return List(folder, ignored);
}

bool IsNamed(const fs::path& path, std::string_view name) {
  return absl::EqualsIgnoreCase(path.filename().string(), name);
}

// Empty if there is no such file.
fs::path Find(const Listing& listing, std::string_view name) {
  fs::path irregular;
  for (const std::string& wanted : {std::string(name), absl::StrCat(name, "-gz")}) {
    for (const fs::path& path : listing) {
      const std::string lower = absl::AsciiStrToLower(path.filename().string());
      if (absl::StrReplaceAll(lower, {{".", "-"}, {"test", "t10k"}}) != wanted) continue;
      if (std::error_code ignored; fs::is_regular_file(path, ignored)) return path;
      // Some archives unpack to a folder beside the file of the same name.
      irregular = path;
    }
  }
  return irregular;  // Opening it says what is wrong with it.
}

bool HasIdxFiles(const Listing& listing) {
  return std::ranges::any_of(std::vector{kTrainImages, kTrainLabels, kTestImages, kTestLabels},
                             [&](std::string_view name) { return !Find(listing, name).empty(); });
}

// The listing of the folder that holds the files. It is not empty.
absl::StatusOr<Listing> Locate(const fs::path& root, const Listing& top) {
  if (HasIdxFiles(top)) return top;
  Listing nearby = top;
  for (const fs::path& child : top) {
    std::ranges::copy(ListIfPossible(child), std::back_inserter(nearby));
  }
  Listing found;
  for (const fs::path& folder : nearby) {
    if (!IsNamed(folder, "raw") || !HasIdxFiles(ListIfPossible(folder))) continue;
    if (IsNamed(folder.parent_path(), "FashionMNIST")) {
      found = {folder};
      break;
    }
    found.push_back(folder);
  }
  if (found.size() > 1) {
    return BadFile(root, absl::StrCat("holds several datasets, such as ", found[0].string(),
                                      " and ", found[1].string(), "; give the folder of one"));
  }
  if (Listing listing = found.empty() ? found : ListIfPossible(found[0]); !listing.empty()) {
    return listing;
  }
  return absl::NotFoundError(
      absl::StrCat(root.string(), ": has no ", kTrainImages,
                   "[.gz]; give a folder of IDX files, or run `podring data fetch fashion-mnist`"));
}

absl::StatusOr<fs::path> Require(const Listing& listing, std::string_view name) {
  if (fs::path path = Find(listing, name); !path.empty()) return path;
  return absl::NotFoundError(
      absl::StrCat((listing.front().parent_path() / name).string(),
                   "[.gz]: is missing; put it beside the dataset's other files"));
}

absl::StatusOr<IdxFolder::Pair> RequirePair(const Listing& listing, std::string_view images,
                                            std::string_view labels) {
  IdxFolder::Pair pair;
  ABSL_ASSIGN_OR_RETURN(pair.images, Require(listing, images));
  ABSL_ASSIGN_OR_RETURN(pair.labels, Require(listing, labels));
  return pair;
}

}  // namespace

absl::StatusOr<IdxFolder> FindIdxFolder(const fs::path& root) {
  std::error_code error;
  const Listing top = List(root, error);
  if (error == std::errc::no_such_file_or_directory) {
    return absl::NotFoundError(absl::StrCat(
        root.string(),
        ": no such folder; check the path, or run `podring data fetch fashion-mnist`"));
  }
  if (error) {
    return BadFile(root, absl::StrCat("cannot be listed (", error.message(),
                                      "); give a readable folder that holds the IDX files"));
  }
  ABSL_ASSIGN_OR_RETURN(const Listing listing, Locate(root, top));
  IdxFolder folder;
  ABSL_ASSIGN_OR_RETURN(folder.train, RequirePair(listing, kTrainImages, kTrainLabels));
  if (!Find(listing, kTestImages).empty() || !Find(listing, kTestLabels).empty()) {
    ABSL_ASSIGN_OR_RETURN(folder.test, RequirePair(listing, kTestImages, kTestLabels));
  }
  return folder;
}

}  // namespace podring
