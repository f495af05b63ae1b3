#include "data/formats/images/masks.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "common/text/counted.h"
#include "common/text/quoted.h"
#include "data/formats/images/files.h"
#include "data/formats/label_names.h"

namespace podring {
namespace {

using storage::BadFile;

constexpr int64_t kMaxListBytes = 256 << 20;

std::string Stem(std::string_view name) { return std::string(name.substr(0, name.rfind('.'))); }

// The same for "img_07" and "07_mask".
std::string WithoutKind(std::string_view stem) {
  std::vector<std::string_view> words = absl::StrSplit(stem, absl::ByAnyChar("_-./ "));
  std::erase_if(words, [](std::string_view word) {
    return IsNamed(word, {"image", "img", "sat", "mask", "label", "gt", "seg", "segmentation"});
  });
  return absl::StrJoin(words, "_");
}

using FilesByName = std::unordered_multimap<std::string, const ImageFile*>;

absl::Status KeepListed(const MaskedImages& folders, std::vector<ImageFile>& files) {
  ABSL_ASSIGN_OR_RETURN(const std::string text,
                        storage::ReadFile(folders.list->uri, kMaxListBytes));
  FilesByName by_stem;
  for (const ImageFile& file : files) by_stem.emplace(Stem(file.name), &file);
  std::vector<ImageFile> listed;
  for (std::string_view line :
       absl::StrSplit(text, absl::ByAnyChar("\r\n"), absl::SkipWhitespace())) {
    absl::ConsumePrefix(&line, "\xef\xbb\xbf");
    line = absl::StripAsciiWhitespace(line);
    const auto file = by_stem.find(IsImageName(line) ? Stem(line) : std::string(line));
    if (file == by_stem.end()) {
      return BadFile(folders.list->uri,
                     absl::StrCat("names ", Quoted(line), ", which is no image in ",
                                  folders.images.uri, "; add it, or remove the line"));
    }
    listed.push_back(*file->second);
  }
  files = std::move(listed);
  return absl::OkStatus();
}

absl::Status PairMasks(const MaskedImages& folders, ImageSamples& samples,
                       Description& description) {
  ImageListing masks;
  ABSL_RETURN_IF_ERROR(masks.AddFolder(*folders.masks));
  const std::vector<ImageFile>& images = samples.images.files;
  // The masks alone may lie deeper, as in annotations/trimaps.
  const bool flat = std::ranges::none_of(
      images, [](const ImageFile& image) { return absl::StrContains(image.name, '/'); });
  FilesByName exact;
  FilesByName loose;
  for (const ImageFile& mask : masks.files) {
    const std::string stem = Stem(flat ? mask.entry.name() : mask.name);
    exact.emplace(stem, &mask);
    loose.emplace(WithoutKind(stem), &mask);
  }
  for (const ImageFile& image : images) {
    const std::string stem = Stem(image.name);
    const auto [first, end] =
        exact.contains(stem) ? exact.equal_range(stem) : loose.equal_range(WithoutKind(stem));
    if (first == end) {
      return BadFile(image.entry.uri, absl::StrCat("has no mask; add ",
                                                   storage::Join(folders.masks->uri, stem + ".png"),
                                                   ", or remove the image"));
    }
    if (std::next(first) != end) {
      return BadFile(image.entry.uri,
                     absl::StrCat("has two masks, ", first->second->entry.uri, " and ",
                                  std::next(first)->second->entry.uri, "; remove one"));
    }
    samples.masks.push_back(*first->second);
  }
  description.labels_uri = folders.masks->uri;
  description.columns.push_back({.role = Column::Role::kLabel, .mask = true});
  if (const int64_t unused = std::ssize(masks.files) - std::ssize(images);
      unused > 0 && !folders.list) {
    description.assumptions.push_back(
        absl::StrCat(folders.masks->uri, " has ", Counted(unused, "mask"), " without an image"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Source>> OpenMaskedImages(const MaskedImages& folders,
                                                         const ReadOptions& options) {
  Description description = {.uri = folders.images.uri,
                             .columns = {{.role = Column::Role::kSamples}}};
  ImageSamples samples;
  ABSL_RETURN_IF_ERROR(samples.images.AddFolder(folders.images));
  if (folders.list) {
    ABSL_RETURN_IF_ERROR(KeepListed(folders, samples.images.files));
  }
  if (samples.images.files.empty()) {
    return BadFile(folders.list.value_or(folders.images).uri,
                   "has no images; give one for each mask");
  }
  if (folders.masks && (options.labelled || options.split == WantedSplit::kTraining)) {
    ABSL_RETURN_IF_ERROR(PairMasks(folders, samples, description));
  }
  return OpenImageFiles(std::move(description), std::move(samples), /*training=*/nullptr);
}

}  // namespace podring
