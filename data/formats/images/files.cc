#include "data/formats/images/files.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <crc32c/crc32c.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <span>
#include <utility>

#include "common/text/quoted.h"
#include "data/formats/images/codec.h"

namespace podring {
namespace {

using storage::BadFile;
using storage::Entry;

constexpr auto kExtensions =
    std::to_array<std::string_view>({"png", "jpg", "jpeg", "jpe", "jfif", "webp", "gif", "bmp",
                                     "tif", "tiff", "ppm", "pgm", "pnm"});
constexpr auto kOtherImageExtensions =
    std::to_array<std::string_view>({"avif", "dcm", "heic", "heif", "jp2", "jxl", "pbm", "tga"});
constexpr int kMaxDepth = 16;
constexpr int64_t kMaxFileBytes = 256 << 20;

std::string Extension(std::string_view name) {
  const size_t dot = name.rfind('.');
  return dot == name.npos ? "" : absl::AsciiStrToLower(name.substr(dot + 1));
}

bool IsLeftByWindows(std::string_view name) {
  return absl::EqualsIgnoreCase(name, "Thumbs.db") || absl::EqualsIgnoreCase(name, "desktop.ini");
}

// Visits each file with the path of its folder, such as "/a/b", until `visit` returns an error.
absl::Status Walk(const std::vector<Entry>& entries, const std::string& path,
                  absl::FunctionRef<absl::Status(const Entry&, const std::string&)> visit) {
  for (const Entry& entry : entries) {
    if (storage::IsHidden(entry)) continue;
    if (!entry.folder) {
      ABSL_RETURN_IF_ERROR(visit(entry, path));
      continue;
    }
    if (std::ranges::count(path, '/') >= kMaxDepth) {
      return BadFile(entry.uri, absl::StrCat("is over ", kMaxDepth,
                                             " folders deep; remove any link that makes a loop"));
    }
    ABSL_ASSIGN_OR_RETURN(const std::vector<Entry> listing, storage::List(entry.uri));
    ABSL_RETURN_IF_ERROR(Walk(listing, absl::StrCat(path, "/", entry.name()), visit));
  }
  return absl::OkStatus();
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

absl::Status DescribeFile(const Entry& file, Column& column) {
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, ReadImageFile(file));
  const absl::Status status = DescribeImage(bytes, column);
  return status.ok() ? status : BadFile(file.uri, status.message());
}

// The size and depth of the first image, in colour if any of an even spread of them is.
absl::Status DescribePixels(std::span<const ImageFile> files, Column& pixels) {
  ABSL_RETURN_IF_ERROR(DescribeFile(files.front().entry, pixels));
  const int64_t probes = std::min(kProbedImages, std::ssize(files));
  for (int64_t i = 1; i < probes && pixels.dims.back() == 1; ++i) {
    Column other;
    ABSL_RETURN_IF_ERROR(
        DescribeFile(files[i * (std::ssize(files) - 1) / (probes - 1)].entry, other));
    pixels.dims.back() = other.dims.back();
  }
  return absl::OkStatus();
}

void SumListing(const ImageSamples& samples, Description& description) {
  const auto add = [](uint32_t& sum, std::string_view text) {
    sum = crc32c::Extend(sum, reinterpret_cast<const uint8_t*>(text.data()), text.size());
  };
  uint32_t& sizes = description.file_sizes_crc32c.emplace(0);
  int64_t bytes = 0;
  for (const std::vector<ImageFile>* files : {&samples.images.files, &samples.masks}) {
    for (const auto& [file, name] : *files) {
      bytes += file.size;
      add(sizes, absl::StrCat(file.size, " "));
      add(description.file_versions_crc32c,
          absl::StrCat(file.uri, file.version, " ", file.ctime_nanoseconds));
    }
  }
  description.samples = std::ssize(samples.images.files);
  description.encoded_bytes = CeilDiv(bytes, *description.samples);
}

class ImageFileSource final : public RandomAccessSource {
 public:
  // Messages say that the dims come from `model`.
  ImageFileSource(Description description, ImageSamples samples, std::string model)
      : RandomAccessSource(std::move(description)),
        samples_(std::move(samples)),
        model_(std::move(model)) {}

  absl::StatusOr<Batch> Read(Range range, const Selection& selection) const override {
    Batch run = {.size = range.size()};
    for (const Selected& field : selection) {
      Values& values = run.fields.emplace_back();
      for (int64_t sample = range.begin; sample < range.end; ++sample) {
        for (const int column : field.columns) {
          ABSL_RETURN_IF_ERROR(description().columns[column].encoded
                                   ? AppendFile(sample, column, field, values)
                                   : AppendNumbers(sample, column, field, values));
        }
      }
    }
    return run;
  }

  // A table is held whole, so the first piece gives all of it.
  absl::Status ScanRaw(int64_t piece, std::span<const int> columns, RawSink sink) const override {
    if (samples_.table.columns.empty()) return Source::ScanRaw(piece, columns, sink);
    if (piece > 0) return absl::OkStatus();
    RawBatch raw = {.size = size(), .blame = std::bind_front(&ImageFileSource::BadRow, this)};
    for (const int column : columns) raw.columns.push_back(samples_.table.columns[column]);
    return sink(std::move(raw));
  }

  std::string ImageName(int64_t sample) const override {
    return samples_.images.files[sample].name;
  }

  std::vector<std::string> ListedFiles() const override {
    std::vector<std::string> uris;
    if (samples_.table.columns.empty()) return uris;
    for (const std::vector<ImageFile>* files : {&samples_.images.files, &samples_.masks}) {
      for (const ImageFile& file : *files) uris.push_back(file.entry.uri);
    }
    return uris;
  }

 private:
  absl::Status BadRow(int64_t sample, std::string_view complaint) const {
    return BadFile(description().uri,
                   absl::StrCat("the row of ", Quoted(ImageName(sample)), complaint));
  }

  absl::Status AppendNumbers(int64_t sample, int column, const Selected& field,
                             Values& into) const {
    const Column& stored = description().columns[column];
    const Cells cells = Cells::Of<double>(
        std::span(samples_.numbers[column]).subspan(sample * stored.size(), stored.size()));
    const std::optional<CellMisfit> misfit = AppendCells({&cells, 1}, 1, field.type, into);
    if (!misfit) return absl::OkStatus();
    return BadRow(sample, absl::StrCat(", column ", Quoted(stored.name), " ", misfit->complaint));
  }

  absl::Status AppendFile(int64_t sample, int column, const Selected& field, Values& into) const {
    const Column& pixels = description().columns[column];
    const Entry& file = (pixels.mask ? samples_.masks : samples_.images.files)[sample].entry;
    ABSL_ASSIGN_OR_RETURN(std::string bytes, ReadImageFile(file));
    if (field.encoded) {
      into.images.push_back(
          {.bytes = std::move(bytes), .origin = std::string(BadFile(file.uri, "").message())});
      return absl::OkStatus();
    }
    if (pixels.mask) return BadFile(file.uri, "is a mask, which can only be a label");
    const absl::StatusOr<Image> image =
        DecodeImageLike(bytes, pixels.dims, pixels.image_bits, model_);
    if (!image.ok()) return BadFile(file.uri, image.status().message());
    const std::optional<std::string> complaint = AppendImage(*image, field.type, into);
    return complaint ? BadFile(file.uri, *complaint) : absl::OkStatus();
  }

  ImageSamples samples_;
  std::string model_;
};

}  // namespace

bool IsImageName(std::string_view name) {
  const std::string extension = Extension(name);
  return std::ranges::count(kExtensions, extension) > 0 ||
         std::ranges::count(kOtherImageExtensions, extension) > 0;
}

absl::Status ImageListing::Add(const std::vector<Entry>& entries, const std::string& prefix) {
  std::map<std::string, std::vector<Entry>> by_folder;
  ABSL_RETURN_IF_ERROR(Walk(entries, "", [&](const Entry& file, const std::string& path) {
    if (std::ranges::count(kExtensions, Extension(file.name())) > 0) {
      by_folder[path].push_back(file);
    } else if (IsImageName(file.name())) {
      return BadFile(file.uri,
                     "is a kind of image that cannot be read; convert it to PNG, JPEG or WebP");
    } else if (!IsLeftByWindows(file.name()) && other_files++ == 0) {
      first_other_file = file.uri;
    }
    return absl::OkStatus();
  }));
  for (auto& [path, found] : by_folder) {
    for (Entry& file : found) {
      std::string name = prefix + absl::StrCat(path, "/", file.name()).substr(1);
      files.push_back({.entry = std::move(file), .name = std::move(name)});
    }
  }
  return absl::OkStatus();
}

absl::Status ImageListing::AddFolder(const Entry& folder, const std::string& prefix) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Entry> listing, storage::List(folder.uri));
  return Add(listing, prefix);
}

absl::StatusOr<bool> HasImages(const Entry& folder) {
  absl::Status walked = Walk({folder}, "", [](const Entry& file, const std::string&) {
    return IsImageName(file.name()) ? absl::CancelledError() : absl::OkStatus();
  });
  if (walked.ok() || absl::IsCancelled(walked)) return !walked.ok();
  return walked;
}

absl::StatusOr<std::unique_ptr<Source>> OpenImageFiles(Description description,
                                                       ImageSamples samples,
                                                       const Description* training) {
  description.format = "images";
  description.columns_apart = true;
  SumListing(samples, description);
  if (samples.images.other_files > 0) {
    description.assumptions.push_back(
        absl::StrCat("files not named as images are not samples (", samples.images.other_files,
                     " skipped), such as ", Quoted(samples.images.first_other_file)));
  }
  const auto samples_of = [](auto& columns) -> auto& {
    return *std::ranges::find(columns, Column::Role::kSamples, &Column::role);
  };
  Column& pixels = samples_of(description.columns);
  std::string model = samples.images.files.front().entry.uri;
  if (training != nullptr && training->format == description.format) {
    pixels = samples_of(training->columns);
    model = absl::StrCat("each image in ", training->uri);
  } else {
    ABSL_RETURN_IF_ERROR(DescribePixels(samples.images.files, pixels));
  }
  for (Column& column : description.columns) {
    if (!column.mask) continue;
    column.dims = {pixels.dims[0], pixels.dims[1]};
    column.encoded = column.integers = true;
  }
  return std::make_unique<ImageFileSource>(std::move(description), std::move(samples),
                                           std::move(model));
}

}  // namespace podring
