#include "data/formats/images/folder.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <crc32c/crc32c.h>
#include <utf8_validity.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "data/formats/images/codec.h"
#include "data/formats/record_parts.h"

namespace podring {
namespace {

using storage::BadFile;
using storage::Entry;
using storage::IsHidden;

constexpr auto kExtensions = std::to_array<std::string_view>({"png", "jpg", "jpeg", "jpe", "jfif"});
constexpr auto kOtherImageExtensions =
    std::to_array<std::string_view>({"avif", "bmp", "dcm", "gif", "heic", "heif", "jp2", "jxl",
                                     "pbm", "pgm", "pnm", "ppm", "tga", "tif", "tiff", "webp"});
constexpr int kMaxDepth = 16;
constexpr int64_t kMaxFileBytes = 256 << 20;

std::string Extension(std::string_view name) {
  const size_t dot = name.rfind('.');
  return dot == name.npos ? "" : absl::AsciiStrToLower(name.substr(dot + 1));
}

// The images of one class, by the path of their folder within the class's.
struct ClassImages {
  std::map<std::string, std::vector<Entry>> by_folder;
  int64_t other_files = 0;
};

absl::Status AddFile(Entry file, const std::string& path, ClassImages& found) {
  if (std::ranges::count(kExtensions, Extension(file.name())) > 0) {
    found.by_folder[path].push_back(std::move(file));
  } else if (IsImageName(file.name())) {
    return BadFile(file.uri, "is a kind of image that cannot be read; convert it to PNG or JPEG");
  } else {
    ++found.other_files;
  }
  return absl::OkStatus();
}

absl::Status Walk(const Entry& folder, const std::string& path, ClassImages& found) {
  if (std::ranges::count(path, '/') > kMaxDepth) {
    return BadFile(folder.uri, absl::StrCat("is over ", kMaxDepth,
                                            " folders deep; remove any link that makes a loop"));
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<Entry> listing, storage::List(folder.uri));
  for (Entry& entry : listing) {
    if (IsHidden(entry)) continue;
    ABSL_RETURN_IF_ERROR(entry.folder ? Walk(entry, absl::StrCat(path, "/", entry.name()), found)
                                      : AddFile(std::move(entry), path, found));
  }
  return absl::OkStatus();
}

bool IsNumber(std::string_view name) { return std::ranges::all_of(name, absl::ascii_isdigit); }

// The names of the classes, by label. Unless `as_text`, folders that are all numbers are their own
// labels.
absl::StatusOr<std::vector<std::string>> NameClasses(std::span<const Entry> folders, bool as_text) {
  std::vector<std::string> names;
  for (const Entry& folder : folders) {
    if (!utf8_range::IsStructurallyValid(names.emplace_back(folder.name()))) {
      return BadFile(folder.uri, "has a name that is not UTF-8; rename it");
    }
  }
  if (as_text || !std::ranges::all_of(names, IsNumber)) return names;
  names.clear();
  for (const Entry& folder : folders) {
    int label = 0;
    if (!absl::SimpleAtoi(folder.name(), &label) || label >= kMaxClasses) {
      return BadFile(folder.uri,
                     absl::StrCat("is out of the range of labels, 0 to ", kMaxClasses - 1,
                                  "; number the folders from 0, or give them names"));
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

absl::StatusOr<int32_t> LabelOf(const Entry& folder, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, folder.name());
  if (found != names.end()) return found - names.begin();
  return BadFile(folder.uri, "is not a class of the training split; rename or remove it");
}

absl::StatusOr<std::string> ReadImageFile(const Entry& file) {
  if (file.size > kMaxFileBytes) {
    return BadFile(file.uri, "is over 256 MiB, the limit for an image; scale it down");
  }
  std::string bytes(file.size, '\0');
  ABSL_RETURN_IF_ERROR(
      storage::ReadAt(file, 0, {reinterpret_cast<uint8_t*>(bytes.data()), bytes.size()}));
  return bytes;
}

absl::StatusOr<Image> DecodeFile(const Entry& file) {
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, ReadImageFile(file));
  absl::StatusOr<Image> image = DecodeImage(bytes);
  if (!image.ok()) return BadFile(file.uri, image.status().message());
  return image;
}

// The size and depth of the first image, in colour if any of an even spread of them is.
absl::Status DescribePixels(std::span<const Entry> files, Column& pixels) {
  ABSL_ASSIGN_OR_RETURN(const Image first, DecodeFile(files.front()));
  pixels.dims = first.dims();
  pixels.image_bits = first.bits;
  const int64_t probes = std::min(kProbedImages, std::ssize(files));
  for (int64_t i = 1; i < probes && pixels.dims.back() == 1; ++i) {
    ABSL_ASSIGN_OR_RETURN(const Image other,
                          DecodeFile(files[i * (std::ssize(files) - 1) / (probes - 1)]));
    pixels.dims.back() = other.channels;
  }
  return absl::OkStatus();
}

void SumListing(std::span<const Entry> files, Description& description) {
  const auto add = [](uint32_t& sum, std::string_view text) {
    sum = crc32c::Extend(sum, reinterpret_cast<const uint8_t*>(text.data()), text.size());
  };
  uint32_t& sizes = description.file_sizes_crc32c.emplace(0);
  for (const Entry& file : files) {
    add(sizes, absl::StrCat(file.size, " "));
    add(description.file_versions_crc32c,
        absl::StrCat(file.uri, file.version, " ", file.ctime_nanoseconds));
  }
}

struct LabelledFiles {
  std::vector<Entry> files;
  std::vector<int32_t> labels;
  int64_t other_files = 0;
};

class ImageFolderSource final : public RandomAccessSource {
 public:
  // Messages say that the dims come from `model`.
  ImageFolderSource(Description description, LabelledFiles images, std::string model)
      : RandomAccessSource(std::move(description)),
        images_(std::move(images)),
        model_(std::move(model)) {}

  absl::StatusOr<Batch> Read(Range range, const Selection& selection) const override {
    Batch run = {.size = range.size()};
    for (const Selected& field : selection) {
      Values& values = run.fields.emplace_back();
      for (int64_t sample = range.begin; sample < range.end; ++sample) {
        for (const int column : field.columns)
          ABSL_RETURN_IF_ERROR(Append(sample, column, field.type, values));
      }
    }
    return run;
  }

 private:
  absl::Status Append(int64_t sample, int column, proto::Field::Type type, Values& into) const {
    const Column& pixels = description().columns[column];
    if (pixels.role == Column::Role::kLabel) {
      const Cells label = Cells::Of<int32_t>({&images_.labels[sample], 1});
      AppendCells({&label, 1}, 1, type, into);
      return absl::OkStatus();
    }
    const Entry& file = images_.files[sample];
    ABSL_ASSIGN_OR_RETURN(const std::string bytes, ReadImageFile(file));
    const absl::StatusOr<Image> image =
        DecodeImageLike(bytes, pixels.dims, pixels.image_bits, model_);
    if (!image.ok()) return BadFile(file.uri, image.status().message());
    const std::optional<std::string> complaint = image->AppendTo(type, into);
    return complaint ? BadFile(file.uri, *complaint) : absl::OkStatus();
  }

  LabelledFiles images_;
  std::string model_;
};

// Lists the images in the order of torchvision's ImageFolder.
absl::StatusOr<LabelledFiles> ListImages(std::span<const Entry> folders, bool allow_empty,
                                         const Description& description) {
  LabelledFiles images;
  for (const Entry& folder : folders) {
    ClassImages found;
    ABSL_RETURN_IF_ERROR(Walk(folder, "", found));
    images.other_files += found.other_files;
    if (found.by_folder.empty()) {
      if (allow_empty) continue;
      return BadFile(folder.uri,
                     "has no .png or .jpg file, so cannot be a class; add some, or "
                     "remove the folder");
    }
    ABSL_ASSIGN_OR_RETURN(const int32_t label, LabelOf(folder, description.class_names));
    for (auto& [path, files] : found.by_folder) {
      std::ranges::move(files, std::back_inserter(images.files));
    }
    images.labels.resize(images.files.size(), label);
  }
  if (images.files.empty()) {
    return BadFile(description.uri, "has no images; put them in a folder for each class");
  }
  return images;
}

absl::StatusOr<std::unique_ptr<Source>> OpenImageTable(Description description,
                                                       LabelledFiles images,
                                                       const Description* training) {
  description.format = "images";
  description.columns_apart = true;
  Column pixels = {.role = Column::Role::kSamples, .channels = Column::Channels::kLast};
  SumListing(images.files, description);
  description.samples = std::ssize(images.files);
  if (images.other_files > 0) {
    description.assumptions.push_back(absl::StrCat("files not named .png or .jpg are not samples (",
                                                   images.other_files, " skipped)"));
  }
  std::string model = images.files.front().uri;
  if (training != nullptr && training->format == description.format) {
    pixels = training->columns.front();
    model = absl::StrCat("each image in ", training->uri);
  } else {
    ABSL_RETURN_IF_ERROR(DescribePixels(images.files, pixels));
  }
  pixels.bytes = pixels.image_bits == 8;
  description.columns = {pixels};
  if (!description.class_names.empty())
    description.columns.push_back({.role = Column::Role::kLabel});
  return std::make_unique<ImageFolderSource>(std::move(description), std::move(images),
                                             std::move(model));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Source>> OpenImageFolder(const std::vector<Entry>& classes,
                                                        const Description* training,
                                                        const ReadOptions& options) {
  std::vector<Entry> folders = classes;
  std::erase_if(folders, IsHidden);
  Description description{.uri = storage::Parent(classes.front().uri)};
  const bool inherits = options.labelled && training != nullptr && !training->class_names.empty();
  if (inherits) {
    description.class_names = training->class_names;
    description.ambiguous_classes = training->ambiguous_classes;
  } else {
    ABSL_ASSIGN_OR_RETURN(description.class_names, NameClasses(folders, options.classes_as_text));
    description.ambiguous_classes =
        !std::ranges::equal(description.class_names, folders, {}, {}, &Entry::name);
  }
  // Numbered folders with gaps are judged as any other labels with gaps are.
  if (description.class_names.size() == folders.size()) description.classes = folders.size();

  ABSL_ASSIGN_OR_RETURN(LabelledFiles images,
                        ListImages(folders, inherits || !options.labelled, description));
  return OpenImageTable(std::move(description), std::move(images), training);
}

absl::StatusOr<std::unique_ptr<Source>> OpenLooseImages(const std::vector<Entry>& files,
                                                        const Description* training) {
  ClassImages found;
  for (const Entry& file : files) ABSL_RETURN_IF_ERROR(AddFile(file, "", found));
  LabelledFiles images{.files = std::move(found.by_folder[""]), .other_files = found.other_files};
  images.labels.resize(images.files.size());
  return OpenImageTable({.uri = UriOfParts(files)}, std::move(images), training);
}

bool IsImageName(std::string_view name) {
  const std::string extension = Extension(name);
  return std::ranges::count(kExtensions, extension) > 0 ||
         std::ranges::count(kOtherImageExtensions, extension) > 0;
}

}  // namespace podring
