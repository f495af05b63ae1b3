#include "data/formats/idx/idx.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "data/formats/array/source.h"
#include "data/formats/idx/header.h"

namespace podring {
namespace {

using storage::BadFile;
using storage::Entry;
using Listing = std::vector<Entry>;

constexpr std::string_view kTrainImages = "train-images-idx3-ubyte";
constexpr std::string_view kTrainLabels = "train-labels-idx1-ubyte";
constexpr std::string_view kTestImages = "t10k-images-idx3-ubyte";
constexpr std::string_view kTestLabels = "t10k-labels-idx1-ubyte";

// What a file holds by its name, such as "t10k-images" for TEST-images.idx3-ubyte.gz. Empty if it
// is not named as an IDX file is.
std::string Subject(std::string_view name) {
  constexpr std::array<std::string_view, 7> kTypes = {"",     "-ubyte", "-byte",  "-short",
                                                      "-int", "-float", "-double"};
  const std::string plain =
      absl::StrReplaceAll(absl::AsciiStrToLower(name), {{".", "-"}, {"test", "t10k"}});
  const size_t mark = plain.rfind("-idx");
  if (mark == std::string::npos) return "";
  std::string_view type = absl::StripSuffix(std::string_view(plain).substr(mark + 4), "-gz");
  if (!type.empty() && absl::ascii_isdigit(type.front())) type.remove_prefix(1);
  return std::ranges::count(kTypes, type) > 0 ? plain.substr(0, mark) : "";
}

// Null if nothing is named like that.
const Entry* Find(const Listing& listing, std::string_view name) {
  // Some archives unpack to a folder beside the file of the same name.
  const auto drawbacks = [](const Entry& entry) {
    return std::pair(entry.folder, absl::EndsWithIgnoreCase(entry.name(), "gz"));
  };
  const std::string subject = Subject(name);
  const Entry* best = nullptr;
  for (const Entry& entry : listing) {
    if (Subject(entry.name()) != subject) continue;
    if (best == nullptr || drawbacks(entry) < drawbacks(*best)) best = &entry;
  }
  return best;
}

// What comes before MNIST's names in those of each dataset, such as "emnist-digits-".
std::set<std::string> PrefixesIn(const Listing& listing) {
  std::set<std::string> prefixes;
  for (const Entry& entry : listing) {
    const std::string subject = Subject(entry.name());
    for (const std::string_view name : {kTrainImages, kTrainLabels, kTestImages, kTestLabels}) {
      if (std::string_view prefix = subject; absl::ConsumeSuffix(&prefix, Subject(name)))
        prefixes.emplace(prefix);
    }
  }
  return prefixes;
}

bool HasIdxFiles(const Listing& listing) { return !PrefixesIn(listing).empty(); }

// The listing has IDX files. MNIST's own names outrank all others.
absl::StatusOr<std::string> OnlyPrefixIn(const Listing& listing) {
  const std::set<std::string> prefixes = PrefixesIn(listing);
  if (prefixes.size() == 1 || prefixes.contains("")) return *prefixes.begin();
  const Entry* example = Find(listing, absl::StrCat(*prefixes.begin(), kTrainImages));
  return BadFile(storage::Parent(listing.front().uri),
                 absl::StrCat("holds several datasets: ", absl::StrJoin(prefixes, "*, "),
                              "*; give the training images of one",
                              example != nullptr ? ", such as " + example->uri : ""));
}

// Empty for a folder that is absent or unreadable, such as one in a volume's lost+found.
absl::StatusOr<Listing> ListIfPossible(const std::string& folder) {
  absl::StatusOr<Listing> listing = storage::List(folder);
  if (listing.ok() || absl::IsInternal(listing.status())) return listing;
  return Listing();
}

// The listing of the folder that holds the files, or else an empty one.
absl::StatusOr<Listing> Locate(const Listing& top) {
  if (HasIdxFiles(top)) return top;
  std::vector<Listing> found;
  for (const Entry& child : top) {
    if (!child.folder) continue;
    const bool raw = absl::EqualsIgnoreCase(child.name(), "raw");
    ABSL_ASSIGN_OR_RETURN(Listing listing,
                          ListIfPossible(raw ? child.uri : storage::Join(child.uri, "raw")));
    if (!HasIdxFiles(listing)) continue;
    if (absl::EqualsIgnoreCase(child.name(), "FashionMNIST")) return listing;
    found.push_back(std::move(listing));
  }
  if (found.size() > 1) {
    const auto folder = [](const Listing& listing) { return storage::Parent(listing[0].uri); };
    return BadFile(folder(top),
                   absl::StrCat("holds several datasets, such as ", folder(found[0]), " and ",
                                folder(found[1]), "; give the folder of one"));
  }
  return found.empty() ? Listing() : std::move(found[0]);
}

// `listing` is not empty.
absl::StatusOr<Entry> Require(const Listing& listing, std::string_view name) {
  if (const Entry* entry = Find(listing, name)) {
    if (entry->folder) return BadFile(entry->uri, "is a folder; put the file in its place");
    return *entry;
  }
  const std::string uri = storage::Join(storage::Parent(listing.front().uri), name);
  return absl::NotFoundError(
      absl::StrCat(uri, "[.gz]: is missing; put it beside the dataset's other files"));
}

// Whether each row is QMNIST's: the class, and then seven facts about the digit's origin. A one-hot
// row of that length has nothing above 1.
absl::StatusOr<bool> IsQmnist(const ArrayFile& labels) {
  constexpr int64_t kColumns = 8;
  constexpr int64_t kProbedRows = 256;
  if (labels.row_values() != kColumns || !labels.type().is_wide_integer()) return false;
  const int64_t rows = std::min(labels.rows(), kProbedRows);
  ABSL_ASSIGN_OR_RETURN(const std::vector<uint8_t> raw, ArrayFile::Cursor(labels).Next(rows));
  const Cells cells = {.type = labels.type(), .raw = raw};
  Values classes;
  return AppendCells({&cells, 1}, rows, proto::Field::CLASS, classes).has_value();
}

absl::StatusOr<std::unique_ptr<Source>> OpenPair(const Entry& images_file, const Listing& listing,
                                                 std::string_view labels_name,
                                                 const ReadOptions& options) {
  ABSL_ASSIGN_OR_RETURN(ArrayFile images, ArrayFile::Open(images_file, ReadIdxImagesHeader));
  std::vector<ArrayColumn> arrays = {{.array = std::move(images), .role = Column::Role::kSamples}};
  Description description = {.format = "IDX"};
  if (options.labelled) {
    ABSL_ASSIGN_OR_RETURN(const Entry labels_file, Require(listing, labels_name));
    ABSL_ASSIGN_OR_RETURN(ArrayFile labels, ArrayFile::Open(labels_file, ReadIdxLabelsHeader));
    ABSL_ASSIGN_OR_RETURN(const bool wide, IsQmnist(labels));
    arrays.push_back({.array = std::move(labels), .role = Column::Role::kLabel});
    if (wide) {
      arrays.back().label_at = 0;
      description.assumptions.emplace_back("the label is the first of 8 numbers, as in QMNIST");
    }
  }
  return OpenArraySource(std::move(arrays), std::move(description));
}

}  // namespace

absl::StatusOr<Splits> OpenIdxFolder(const std::vector<Entry>& listing,
                                     const ReadOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Listing files, Locate(listing));
  Splits splits;
  if (files.empty()) return splits;
  ABSL_ASSIGN_OR_RETURN(const std::string prefix, OnlyPrefixIn(files));
  const auto named = [&](std::string_view name) { return absl::StrCat(prefix, name); };
  const auto has = [&](std::string_view name) { return Find(files, named(name)) != nullptr; };
  const bool has_train = has(kTrainImages) || has(kTrainLabels);
  const bool has_test = has(kTestImages) || has(kTestLabels);
  const bool test_will_do =
      options.split == WantedSplit::kTest || (options.split == WantedSplit::kAny && !has_train);
  if (!has_test || !test_will_do) {
    ABSL_ASSIGN_OR_RETURN(const Entry train, Require(files, named(kTrainImages)));
    ABSL_ASSIGN_OR_RETURN(splits.train, OpenPair(train, files, named(kTrainLabels), options));
  }
  if (has_test) {
    ABSL_ASSIGN_OR_RETURN(const Entry test, Require(files, named(kTestImages)));
    ABSL_ASSIGN_OR_RETURN(splits.test, OpenPair(test, files, named(kTestLabels), options));
  }
  return splits;
}

absl::StatusOr<std::unique_ptr<Source>> OpenIdx(const Entry& images, const ReadOptions& options) {
  const std::string subject = Subject(images.name());
  if (!absl::StrContains(subject, "images") &&
      (options.labelled || absl::StrContains(subject, "labels"))) {
    return BadFile(images.uri,
                   "is not named as a file of IDX images is, so its labels cannot be found; give "
                   "NAME-images-idx3-ubyte, with NAME-labels-idx1-ubyte beside it");
  }
  ABSL_ASSIGN_OR_RETURN(Listing listing, storage::List(storage::Parent(images.uri)));
  listing.push_back(images);
  return OpenPair(images, listing,
                  absl::StrReplaceAll(subject, {{"images", "labels"}}) + "-idx1-ubyte", options);
}

bool IsIdxName(std::string_view name) { return !Subject(name).empty(); }

}  // namespace podring
