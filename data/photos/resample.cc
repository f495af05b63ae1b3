#include "data/photos/resample.h"

#include <absl/strings/str_cat.h>
#include <zimg.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <new>
#include <type_traits>
#include <vector>

#include "common/for_each_isa.h"
#include "common/range.h"

namespace podring {
namespace {

constexpr int64_t kAlignment = 64;  // Of what zimg reads and writes.

using AlignedBytes = std::unique_ptr<void, decltype(&std::free)>;

AlignedBytes Allocate(int64_t bytes) {
  AlignedBytes memory(std::aligned_alloc(kAlignment, RoundUp(bytes + 1, kAlignment)), std::free);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

// One channel of an image.
template <typename Pixel>
struct Plane {
  int64_t height = 0;
  int64_t width = 0;
  int64_t stride = RoundUp(width, kAlignment);
  AlignedBytes memory = Allocate(height * stride * sizeof(Pixel));

  Pixel* row(int64_t y) const { return static_cast<Pixel*>(memory.get()) + y * stride; }

  zimg_image_format Format() const {
    zimg_image_format format;
    zimg_image_format_default(&format, ZIMG_API_VERSION);
    format.width = width;
    format.height = height;
    format.pixel_type = sizeof(Pixel) == 1 ? ZIMG_PIXEL_BYTE : ZIMG_PIXEL_WORD;
    return format;
  }

  template <typename Buffer>
  Buffer As() const {
    Buffer buffer = {.version = ZIMG_API_VERSION};
    buffer.plane[0] = {.data = memory.get(),
                       .stride = static_cast<ptrdiff_t>(stride * sizeof(Pixel)),
                       .mask = ZIMG_BUFFER_MAX};
    return buffer;
  }
};

// A view along the rows or the columns.
struct Axis {
  Range shown;   // The part of the window that is no padding.
  Range read;    // The decoded pixels that lie under the source.
  double start;  // Of what is shown, among those. So is the length.
  double length;
};

Axis AxisOf(Range source, int64_t scaled, Range window, int reduction) {
  const Range inside = {.begin = std::max<int64_t>(window.begin, 0),
                        .end = std::min(window.end, scaled)};
  const double step = static_cast<double>(source.size()) / scaled / reduction;
  return {.shown = {.begin = inside.begin - window.begin, .end = inside.end - window.begin},
          .read = {.begin = source.begin / reduction, .end = CeilDiv(source.end, reduction)},
          .start = static_cast<double>(source.begin % reduction) / reduction + inside.begin * step,
          .length = inside.size() * step};
}

Range Rows(const Box& box, int by = 0) {
  return {.begin = box.top + by, .end = box.top + by + box.size.height};
}

Range Columns(const Box& box, int by = 0) {
  return {.begin = box.left + by, .end = box.left + by + box.size.width};
}

PODRING_FOR_EACH_ISA void SeparateColours(const uint8_t* pixels, int64_t count, uint8_t* red,
                                          uint8_t* green, uint8_t* blue) {
#pragma omp simd
  for (int64_t x = 0; x < count; ++x) {
    red[x] = pixels[3 * x];
    green[x] = pixels[3 * x + 1];
    blue[x] = pixels[3 * x + 2];
  }
}

template <typename Pixel>
std::vector<Plane<Pixel>> CutPlanes(const Image& image, Range rows, Range columns) {
  std::vector<Plane<Pixel>> planes;
  planes.reserve(image.channels);
  for (int channel = 0; channel < image.channels; ++channel)
    planes.push_back({.height = rows.size(), .width = columns.size()});
  for (int64_t y = 0; y < rows.size(); ++y) {
    const int64_t first = ((rows.begin + y) * image.width + columns.begin) * image.channels;
    if constexpr (sizeof(Pixel) == 1) {
      if (image.channels == 3) {
        SeparateColours(&image.pixels[first], columns.size(), planes[0].row(y), planes[1].row(y),
                        planes[2].row(y));
        continue;
      }
    }
    for (int channel = 0; channel < image.channels; ++channel) {
      Pixel* row = planes[channel].row(y);
      for (int64_t x = 0; x < columns.size(); ++x)
        row[x] = image.value(first + x * image.channels + channel);
    }
  }
  return planes;
}

absl::Status ResizeError() {
  std::array<char, 256> message = {};
  zimg_get_last_error(message.data(), message.size());
  return absl::InternalError(absl::StrCat("cannot resize an image: ", message.data()));
}

// For each place in the window, the source's pixel, or -1 for padding. Pillow adds up the steps,
// which decides the ties.
std::vector<int64_t> Nearest(Range source, int64_t scaled, Range window) {
  std::vector<int64_t> picks(window.size(), -1);
  const double step = static_cast<double>(source.size()) / scaled;
  double at = step / 2;
  for (int64_t i = 0; i < std::min(window.end, scaled); ++i, at += step) {
    if (i >= window.begin)
      picks[i - window.begin] = std::min(source.begin + static_cast<int64_t>(at), source.end - 1);
  }
  return picks;
}

}  // namespace

// zimg computes with integers, so its result is the same in any instruction set.
template <typename Value>
absl::Status DrawImage(const Photo& photo, const View& view, int channels, Value* into) {
  using Pixel = std::conditional_t<std::is_same_v<Value, uint8_t>, uint8_t, uint16_t>;
  const Axis y = AxisOf(Rows(view.source, photo.overhang.height), view.scaled.height,
                        Rows(view.window), photo.reduction);
  const Axis x = AxisOf(Columns(view.source, photo.overhang.width), view.scaled.width,
                        Columns(view.window), photo.reduction);
  const std::vector<Plane<Pixel>> planes = CutPlanes<Pixel>(photo.image, y.read, x.read);
  const Plane<Pixel> result = {.height = y.shown.size(), .width = x.shown.size()};

  zimg_image_format from = planes.front().Format();
  from.active_region = {.left = x.start, .top = y.start, .width = x.length, .height = y.length};
  const zimg_image_format to = result.Format();
  zimg_graph_builder_params params;
  zimg_graph_builder_params_default(&params, ZIMG_API_VERSION);
  params.resample_filter = ZIMG_RESIZE_BILINEAR;
  const std::unique_ptr<zimg_filter_graph, decltype(&zimg_filter_graph_free)> graph(
      zimg_filter_graph_build(&from, &to, &params), zimg_filter_graph_free);
  size_t scratch_bytes = 0;
  if (graph == nullptr || zimg_filter_graph_get_tmp_size(graph.get(), &scratch_bytes) != 0)
    return ResizeError();
  const AlignedBytes scratch = Allocate(scratch_bytes);

  const ImageSize window = view.window.size;
  if (result.height * result.width < window.area()) std::fill_n(into, channels * window.area(), 0);
  for (int channel = 0; channel < channels; ++channel, into += window.area()) {
    if (channel < std::ssize(planes)) {
      const auto source = planes[channel].template As<zimg_image_buffer_const>();
      const auto target = result.template As<zimg_image_buffer>();
      if (zimg_filter_graph_process(graph.get(), &source, &target, scratch.get(), nullptr, nullptr,
                                    nullptr, nullptr) != 0) {
        return ResizeError();
      }
    }
    for (int64_t row = 0; row < result.height; ++row) {
      std::copy_n(result.row(row), result.width,
                  into + (y.shown.begin + row) * window.width + x.shown.begin);
    }
  }
  return absl::OkStatus();
}

template absl::Status DrawImage(const Photo&, const View&, int, uint8_t*);
template absl::Status DrawImage(const Photo&, const View&, int, float*);

void DrawMask(const Image& mask, const View& view, float padding, float* into) {
  const std::vector<int64_t> columns =
      Nearest(Columns(view.source), view.scaled.width, Columns(view.window));
  for (const int64_t y : Nearest(Rows(view.source), view.scaled.height, Rows(view.window))) {
    for (const int64_t x : columns)
      *into++ = y < 0 || x < 0 ? padding : static_cast<float>(mask.value(y * mask.width + x));
  }
}

}  // namespace podring
