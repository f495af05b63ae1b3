#include "data/photos/probe.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <utility>

#include "data/formats/images/codec.h"
#include "data/photos/resizer.h"

namespace podring {
namespace {

void VisitSome(const Source& source, int column, int64_t most,
               absl::FunctionRef<void(EncodedImage&)> visit) {
  const Selection selection = {{.columns = {column}, .encoded = true}};
  if (const RandomAccessSource* files = source.random_access()) {
    const int64_t count = std::min(most, files->size());
    for (int64_t i = 0; i < count; ++i) {
      const int64_t sample = i * (files->size() - 1) / std::max<int64_t>(count - 1, 1);
      absl::StatusOr<Batch> run = files->Read({.begin = sample, .end = sample + 1}, selection);
      if (run.ok()) visit(run->fields[0].images[0]);
    }
    return;
  }
  const auto take = [&](Batch run) {
    for (EncodedImage& image : run.fields[0].images) {
      visit(image);
      if (--most == 0) return absl::CancelledError();
    }
    return absl::OkStatus();
  };
  for (int64_t piece = 0; piece < source.pieces() && source.Scan(piece, selection, take).ok();)
    ++piece;
}

}  // namespace

std::vector<ProbedImage> ProbeImages(const Source& source, int column) {
  std::vector<ProbedImage> probed;
  VisitSome(source, column, kProbedImages, [&](EncodedImage& image) {
    const std::string bytes = std::exchange(image.bytes, {});
    if (const absl::StatusOr<ImageHeader> header = ReadImageHeader(bytes); header.ok())
      probed.push_back({.file = std::move(image), .size = header->upright()});
  });
  return probed;
}

ProbedMasks ProbeMasks(const Source& source, int column) {
  constexpr int64_t kProbedMasks = 32;
  constexpr int kWhite = 255;
  bool lossy = false;
  bool white = false;
  int largest = 0;
  VisitSome(source, column, kProbedMasks, [&](const EncodedImage& file) {
    const absl::StatusOr<Image> mask = DecodeMask(file.bytes);
    if (!mask.ok()) return;
    lossy |= ReadImageHeader(file.bytes)->jpeg;
    for (int64_t i = 0; i < mask->size().area(); ++i) {
      const int value = mask->value(i);
      white |= value == kWhite;
      largest = std::max(largest, value == kWhite ? 0 : value);
    }
  });
  // A JPEG has greys at the edges of its white. With nothing but dark greys, they number classes.
  const bool binary = lossy ? white || largest == 0 || largest > kWhite / 2 : white && largest == 0;
  if (binary) return {.binary = true, .largest = 1};
  return {.largest = largest};
}

absl::StatusOr<ImageSize> ImageSizeOf(const Source& source, int64_t sample) {
  const std::vector<Column>& columns = source.description().columns;
  const int column = std::ranges::find(columns, true, &Column::encoded) - columns.begin();
  ABSL_ASSIGN_OR_RETURN(const Batch run,
                        source.random_access()->Read({.begin = sample, .end = sample + 1},
                                                     {{.columns = {column}, .encoded = true}}));
  const EncodedImage& file = run.fields[0].images[0];
  const absl::StatusOr<ImageHeader> header = ReadImageHeader(file.bytes);
  if (!header.ok()) return file.Fault(header.status().message());
  return header->upright();
}

}  // namespace podring
