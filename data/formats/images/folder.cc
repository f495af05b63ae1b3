#include "data/formats/images/folder.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <utf8_validity.h>

#include <algorithm>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "data/formats/record_parts.h"

namespace podring {
namespace {

using storage::BadFile;
using storage::Entry;

bool IsNumber(std::string_view name) { return std::ranges::all_of(name, absl::ascii_isdigit); }

// As angles or years are. Taken for labels, they would leave most classes without a sample.
bool AreFarApart(std::span<const std::string> numbers, int64_t samples) {
  constexpr int64_t kAlwaysPlausibleClasses = 10;
  const int64_t used = std::ssize(numbers);
  return std::ranges::any_of(numbers, [&](const std::string& name) {
    int label = 0;
    return !absl::SimpleAtoi(name, &label) || label >= kMaxClasses ||
           (label >= std::max(kAlwaysPlausibleClasses, 2 * used) && samples >= 2 * used);
  });
}

// By label, with each folder's number as its label.
absl::StatusOr<std::vector<std::string>> NamesByNumber(std::span<const Entry> folders) {
  std::vector<std::string> names;
  for (const Entry& folder : folders) {
    int label = 0;
    if (!absl::SimpleAtoi(folder.name(), &label) || label >= kMaxClasses) {
      return BadFile(folder.uri,
                     absl::StrCat("is out of the range of labels, 0 to ", kMaxClasses - 1,
                                  "; number the folders from 0, or pass --class-order text"));
    }
    if (label >= std::ssize(names)) names.resize(label + 1);
    if (!names[label].empty()) {
      return BadFile(folder.uri, absl::StrCat("has the same number as the folder ", names[label],
                                              "; merge them"));
    }
    names[label] = folder.name();
  }
  for (size_t label = 0; label < names.size(); ++label) {
    if (names[label].empty()) names[label] = absl::StrCat(label);
  }
  return names;
}

absl::Status NameClasses(std::span<const Entry> folders, int64_t samples,
                         const ReadOptions& options, Description& description) {
  std::vector<std::string>& names = description.class_names;
  for (const Entry& folder : folders) {
    if (!utf8_range::IsStructurallyValid(names.emplace_back(folder.name()))) {
      return BadFile(folder.uri, "has a name that is not UTF-8; rename it");
    }
  }
  if (options.classes_as_text || !std::ranges::all_of(names, IsNumber)) return absl::OkStatus();
  if (!options.classes_as_numbers && options.split == WantedSplit::kTraining &&
      AreFarApart(names, samples)) {
    description.ambiguous_classes = true;
    description.assumptions.emplace_back(
        "the class folders' numbers are too far apart to be labels, so they are taken as names");
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(names, NamesByNumber(folders));
  description.ambiguous_classes = !std::ranges::equal(names, folders, {}, {}, &Entry::name);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Source>> OpenImageFolder(const std::vector<Entry>& classes,
                                                        const Description* training,
                                                        const ReadOptions& options) {
  std::vector<Entry> folders = classes;
  std::erase_if(folders, storage::IsHidden);
  Description description{
      .uri = storage::Parent(classes.front().uri),
      .columns = {{.role = Column::Role::kSamples}, {.role = Column::Role::kLabel}}};
  const bool inherits = options.labelled && training != nullptr && !training->class_names.empty();

  ImageSamples samples = {.numbers = {{}, {}}};
  const std::vector<ImageFile>& files = samples.images.files;
  std::vector<size_t> ends;  // Of each folder's files.
  for (const Entry& folder : folders) {
    const size_t begin = files.size();
    ABSL_RETURN_IF_ERROR(samples.images.AddFolder(folder, folder.name() + "/"));
    ends.push_back(files.size());
    if (files.size() > begin || inherits || !options.labelled) continue;
    return BadFile(
        folder.uri,
        "has no .png, .jpg or other image, so cannot be a class; add some, or remove the "
        "folder");
  }
  if (files.empty())
    return BadFile(description.uri, "has no images; put them in a folder for each class");

  if (inherits) {
    description.class_names = training->class_names;
    description.ambiguous_classes = training->ambiguous_classes;
  } else {
    ABSL_RETURN_IF_ERROR(NameClasses(folders, std::ssize(files), options, description));
  }
  const std::vector<std::string>& names = description.class_names;
  // Numbered folders with gaps are judged as any other labels with gaps are.
  if (names.size() == folders.size()) description.classes = folders.size();
  std::vector<double>& labels = samples.numbers.back();
  for (size_t i = 0; i < folders.size(); ++i) {
    const auto name = std::ranges::find(names, folders[i].name());
    if (name == names.end() && ends[i] > labels.size())
      return BadFile(folders[i].uri, "is not a class of the training split; rename or remove it");
    labels.resize(ends[i], static_cast<double>(name - names.begin()));
  }
  return OpenImageFiles(std::move(description), std::move(samples), training);
}

absl::StatusOr<bool> AreNestedClasses(const std::vector<Entry>& folders) {
  std::set<std::set<std::string>> contents;
  for (const Entry& folder : folders) {
    ABSL_ASSIGN_OR_RETURN(const bool has_images, HasImages(folder));
    if (!has_images) return false;
    ABSL_ASSIGN_OR_RETURN(const std::vector<Entry> listing, storage::List(folder.uri));
    std::set<std::string> names;
    for (const Entry& entry : listing) {
      if (entry.folder && !storage::IsHidden(entry)) names.insert(entry.name());
    }
    contents.insert(std::move(names));
  }
  return contents.size() > 1 || contents.begin()->size() == 1;
}

absl::StatusOr<std::unique_ptr<Source>> OpenLooseImages(const std::vector<Entry>& files,
                                                        const Description* training) {
  ImageSamples samples;
  ABSL_RETURN_IF_ERROR(samples.images.Add(files));
  if (samples.images.files.empty()) return NoSamples(files);
  return OpenImageFiles({.uri = UriOfParts(files), .columns = {{.role = Column::Role::kSamples}}},
                        std::move(samples), training);
}

}  // namespace podring
