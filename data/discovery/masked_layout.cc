#include "data/discovery/masked_layout.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "data/discovery/split_names.h"
#include "data/formats/images/files.h"

namespace podring {
namespace {

using storage::Entry;
using Entries = std::vector<Entry>;
using ByRole = std::map<SplitRole, MaskedImages>;

// The likeliest first. A split's name alone, as in train/ beside train_masks/, leaves "".
constexpr auto kImageNames = std::to_array<std::string_view>(
    {"images", "image", "imgs", "img", "imgdir", "jpegimages", "pngimages", "photos", ""});
constexpr auto kMaskNames = std::to_array<std::string_view>(
    {"segmentationclass", "masks", "mask", "annotations", "annotation", "annot", "anndir", "ann",
     "labels", "label", "segmentations", "segmentation", "groundtruth", "gt", "trimaps"});

// "Train_Masks" has the role kTrain and the kind "masks".
struct FolderName {
  SplitRole role = SplitRole::kNone;
  std::string kind;
};

FolderName Parse(const std::string& name) {
  std::string letters = absl::AsciiStrToLower(name);
  std::erase_if(letters, std::not_fn(absl::ascii_isalpha));
  for (const std::string_view word :
       {"training", "train", "testing", "test", "validation", "valid", "val"}) {
    std::string_view kind = letters;
    if (absl::ConsumePrefix(&kind, word) || absl::ConsumeSuffix(&kind, word))
      return {.role = RoleOf(word), .kind = std::string(kind)};
  }
  return {.kind = letters.empty() ? name : letters};
}

// Pascal VOC's Annotations, and YOLO's labels, hold no images.
absl::StatusOr<std::optional<Entry>> FindFolder(const Entries& listing, SplitRole role,
                                                std::span<const std::string_view> kinds) {
  for (const std::string_view kind : kinds) {
    for (const Entry& entry : listing) {
      if (!entry.folder) continue;
      const FolderName name = Parse(entry.name());
      if (name.role != role || name.kind != kind) continue;
      ABSL_ASSIGN_OR_RETURN(const bool has_images, HasImages(entry));
      if (has_images) return entry;
    }
  }
  return std::nullopt;
}

// Of images/train and masks/train.
absl::Status AddSplitsWithin(const MaskedImages& whole, ByRole& splits) {
  ABSL_ASSIGN_OR_RETURN(const Entries images, storage::List(whole.images.uri));
  if (std::ranges::any_of(images, IsImageName, &Entry::name)) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const Entries masks, storage::List(whole.masks->uri));
  const bool masks_divided = std::ranges::none_of(masks, IsImageName, &Entry::name);
  for (const Entry& folder : images) {
    const SplitRole role = RoleOf(folder.name());
    if (!folder.folder || role == SplitRole::kNone) continue;
    MaskedImages split = {.images = folder, .masks = whole.masks};
    const auto own = std::ranges::find_if(
        masks, [&](const Entry& entry) { return entry.folder && RoleOf(entry.name()) == role; });
    if (own != masks.end()) split.masks = *own;
    if (own == masks.end() && masks_divided && role != SplitRole::kTrain) split.masks.reset();
    if (!splits.emplace(role, std::move(split)).second) {
      return storage::BadFile(folder.uri, "is a second folder of the same split; merge the two");
    }
  }
  return absl::OkStatus();
}

// Pascal VOC's, whose test images have no masks.
absl::Status AddListedSplits(const Entries& listing, const MaskedImages& whole, ByRole& splits) {
  const auto sets = std::ranges::find(listing, "ImageSets", &Entry::name);
  if (sets == listing.end()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const Entries lists,
                        storage::ListIfAny(storage::Join(sets->uri, "Segmentation")));
  for (const Entry& list : lists) {
    if (list.name() != "train.txt" && list.name() != "val.txt") continue;
    splits[RoleOf(list.name())] = {.images = whole.images, .masks = whole.masks, .list = list};
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<MaskedSplits> FindMaskedSplits(const Entries& listing) {
  constexpr std::array kRoles = {SplitRole::kNone, SplitRole::kTrain, SplitRole::kTest,
                                 SplitRole::kValidation};
  std::map<SplitRole, Entry> masks;
  for (const SplitRole role : kRoles) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<Entry> folder, FindFolder(listing, role, kMaskNames));
    if (folder) masks[role] = *folder;
  }
  if (masks.empty()) return MaskedSplits();

  ByRole splits;
  for (const SplitRole role : kRoles) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<Entry> folder,
                          FindFolder(listing, role, kImageNames));
    if (!folder) continue;
    splits[role].images = *folder;
    if (masks.contains(role)) splits[role].masks = masks[role];
  }
  if (std::ranges::none_of(splits,
                           [](const auto& split) { return split.second.masks.has_value(); }))
    return MaskedSplits();
  if (const auto whole = splits.extract(SplitRole::kNone); whole && whole.mapped().masks) {
    ByRole within;
    ABSL_RETURN_IF_ERROR(AddSplitsWithin(whole.mapped(), within));
    ABSL_RETURN_IF_ERROR(AddListedSplits(listing, whole.mapped(), within));
    if (within.empty()) within[SplitRole::kTrain] = whole.mapped();
    splits.merge(within);
  }

  const auto take = [&](SplitRole role) {
    return splits.contains(role) ? std::optional(splits[role]) : std::nullopt;
  };
  MaskedSplits found = {.train = take(SplitRole::kTrain),
                        .test = take(SplitRole::kTest),
                        .validation = take(SplitRole::kValidation)};
  if (!found.test) std::swap(found.test, found.validation);
  return found;
}

}  // namespace podring
