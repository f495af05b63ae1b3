#include "executor/engine/ops/conv/geometry.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "common/range.h"
#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {
namespace {

// Along one axis: a place in the window, and how far its pixel is from the first one read.
using AxisTap = std::pair<int, int>;

struct AxisPosition {
  int result;
  int first_read;
};

// The positions along one axis, by the taps that they have.
using AxisGroups = std::map<std::vector<AxisTap>, std::vector<AxisPosition>>;

// source(result, place) is the pixel that a result reads for a place in the window, if any.
template <typename F>
AxisGroups GroupAxis(int results, int window, const F& source) {
  AxisGroups groups;
  for (int result = 0; result < results; ++result) {
    std::vector<AxisTap> taps;
    int first_read = 0;
    for (int place = 0; place < window; ++place) {
      const std::optional<int> pixel = source(result, place);
      if (!pixel) continue;
      if (taps.empty()) first_read = *pixel;
      taps.emplace_back(place, *pixel - first_read);
    }
    groups[taps].push_back({.result = result, .first_read = first_read});
  }
  return groups;
}

int32_t Offset(const Shape& shape, int channel, int y, int x, int lanes) {
  return static_cast<int32_t>((channel * shape.plane() + int64_t{y} * shape.width + x) * lanes);
}

struct Direction {
  Shape read;
  Shape written;
  int64_t read_weight_stride;
  int64_t written_weight_stride;
  int64_t read_run;
};

// The longest run of channels to read. It bounds the tables, and the length of a sum.
int64_t LongestRun(const ConvShape& conv) {
  constexpr int64_t kMaxTaps = 2304;
  return conv.depthwise ? 1 : std::max<int64_t>(1, kMaxTaps / conv.taps());
}

// The length of the fewest equal runs of at most `longest`, rounded up to whole `unit`s.
int64_t EvenRun(int64_t channels, int64_t longest, int64_t unit) {
  return RoundUp(CeilDiv(channels, CeilDiv(channels, std::max(longest, unit))), unit);
}

// The tables before they have any entry.
Correlation Sides(const ConvShape& conv, const Direction& direction, int lanes) {
  // A whole number of register blocks.
  constexpr int64_t kWrittenUnit = 12;
  const int64_t read_run = EvenRun(direction.read.channels, direction.read_run, 1);
  return {.groups = conv.groups,
          .group_weights = conv.filters() * conv.taps(),
          .read = {.channels = direction.read.channels,
                   .stride = direction.read.plane() * lanes,
                   .weight_stride = direction.read_weight_stride,
                   .run = read_run},
          .written = {.channels = direction.written.channels,
                      .stride = direction.written.plane() * lanes,
                      .weight_stride = direction.written_weight_stride,
                      .run = EvenRun(direction.written.channels,
                                     kCachedFloats / (read_run * conv.taps()), kWrittenUnit)}};
}

// Deals the positions from `first` on to tiles that are like `tile`.
void AddTiles(kernels::Tile tile, int64_t first, int most_positions, Correlation& table) {
  const Range group = {.begin = first, .end = std::ssize(table.positions)};
  const int64_t tiles = CeilDiv(group.size(), most_positions);
  for (int64_t i = 0; i < tiles; ++i) {
    tile.first_position = static_cast<int32_t>(group.Part(i, tiles).begin);
    tile.num_positions = static_cast<int32_t>(group.Part(i, tiles).size());
    table.tiles.push_back(tile);
  }
}

// source(result, place, extent) is as for GroupAxis, on an axis that has `extent` pixels to read.
template <typename F>
Correlation Correlate(const ConvShape& conv, const Direction& direction, Layout layout,
                      const kernels::Table& kernels, const F& source) {
  const auto axis = [&](int results, int extent) {
    return GroupAxis(results, conv.size,
                     [&](int result, int place) { return source(result, place, extent); });
  };
  const Shape& read = direction.read;
  const Shape& written = direction.written;
  const AxisGroups row_groups = axis(written.height, read.height);
  const AxisGroups column_groups = axis(written.width, read.width);
  std::vector<int32_t> tap_at(conv.window());
  for (int32_t tap = 0; tap < conv.taps(); ++tap) tap_at[conv.places[tap]] = tap;

  Correlation table = Sides(conv, direction, layout.lanes);
  for (const auto& [row_taps, rows] : row_groups) {
    for (const auto& [column_taps, columns] : column_groups) {
      const kernels::Tile tile = {
          .first_tap = static_cast<int32_t>(table.taps.size()),
          .taps_per_channel = static_cast<int32_t>(row_taps.size() * column_taps.size())};
      for (int channel = 0; channel < table.read.run; ++channel) {
        const auto weights = static_cast<int32_t>(channel * table.read.weight_stride);
        for (const auto& [ky, dy] : row_taps) {
          for (const auto& [kx, dx] : column_taps) {
            table.taps.push_back({.input = Offset(read, channel, dy, dx, layout.lanes),
                                  .weight = weights + tap_at[ky * conv.size + kx]});
          }
        }
      }

      const int64_t first = std::ssize(table.positions);
      for (int64_t sample = 0; sample < layout.capacity(); sample += layout.lanes) {
        for (const AxisPosition row : rows) {
          for (const AxisPosition column : columns) {
            table.positions.push_back(
                {.input = layout.Offset(read, sample) * conv.groups +
                          Offset(read, 0, row.first_read, column.first_read, layout.lanes),
                 .output = layout.Offset(written, sample) * conv.groups +
                           Offset(written, 0, row.result, column.result, layout.lanes)});
          }
        }
      }
      AddTiles(tile, first, kernels.tile_positions, table);
    }
  }
  // By their last position, so that a tile down an edge finds its rows already in the cache.
  std::ranges::sort(table.tiles, {}, [&](const kernels::Tile& tile) {
    return table.positions[tile.first_position + tile.num_positions - 1].output;
  });
  return table;
}

std::optional<int> IfInside(int pixel, int extent) {
  return pixel >= 0 && pixel < extent ? std::optional(pixel) : std::nullopt;
}

std::optional<int> PixelOnAxis(const ConvShape& conv, int result, int place, int extent) {
  return IfInside(result * conv.stride - conv.padding + place, extent);
}

}  // namespace

std::optional<ConvShape> ConvShape::Of(const CallView& call) {
  const Variable* weight = call.OwnVariable("weight");
  if (!call.Is({"conv2d", "conv_transpose2d", "convolution", "_convolution"}) ||
      weight == nullptr || weight->dims.size() != 4 || call.input().size() != 3 ||
      call.output().size() != 3 || call.Square("dilation") != 1) {
    return std::nullopt;
  }
  Window window = {.size = static_cast<int>(std::min<int64_t>(weight->dims[2], kMaxWindow + 1)),
                   .stride = call.Square("stride"),
                   .padding = call.Square("padding")};
  if (call.Arg("padding").text() == "valid") window.padding = 0;
  if (call.Arg("padding").text() == "same" && window.size % 2 == 1)
    window.padding = window.size / 2;
  ConvShape conv = {.input = ShapeOfDims(call.input()),
                    .output = ShapeOfDims(call.output()),
                    .size = window.size,
                    .stride = window.stride,
                    .padding = window.padding,
                    .transposed = call.Is({"conv_transpose2d"}) || call.Arg("transposed").flag()};
  if (conv.transposed) std::swap(conv.input, conv.output);
  Shape& input = conv.input;
  Shape& output = conv.output;
  const double most_groups = conv.transposed ? 1 : input.channels;
  const double given_groups = call.Number("groups").value_or(0);
  if (given_groups < 1 || given_groups > most_groups) return std::nullopt;
  const auto groups = static_cast<int>(given_groups);
  if (input.channels % groups != 0 || output.channels % groups != 0 ||
      !window.Fits(input.height, input.width) || output.height != window.Places(input.height) ||
      output.width != window.Places(input.width) ||
      !call.HasWeights({output.channels, input.channels / groups, window.size, window.size})) {
    return std::nullopt;
  }
  conv.depthwise = groups > 1 && groups == input.channels && groups == output.channels &&
                   window.size <= kMaxDepthwiseWindow;
  if (!conv.depthwise) conv.groups = groups;
  input.channels /= conv.groups;
  output.channels /= conv.groups;
  conv.places.resize(conv.window());
  std::iota(conv.places.begin(), conv.places.end(), 0);
  return conv;
}

int64_t ConvShape::PixelUnder(int64_t output_pixel, int place) const {
  const auto pixel = static_cast<int>(output_pixel);
  const auto y = PixelOnAxis(*this, pixel / output.width, place / size, input.height);
  const auto x = PixelOnAxis(*this, pixel % output.width, place % size, input.width);
  return y && x ? *y * input.width + *x : -1;
}

int64_t ConvShape::Uses(int place) const {
  const auto along = [&](int results, int place_on_axis, int extent) {
    int64_t uses = 0;
    for (int result = 0; result < results; ++result) {
      uses += PixelOnAxis(*this, result, place_on_axis, extent) ? 1 : 0;
    }
    return uses;
  };
  return along(output.height, place / size, input.height) *
         along(output.width, place % size, input.width);
}

kernels::Tiling Correlation::Tiling(Range some_tiles) const {
  return {.tiles = &tiles[some_tiles.begin],
          .num_tiles = some_tiles.size(),
          .taps = taps.data(),
          .positions = positions.data(),
          .input_stride = read.stride,
          .output_stride = written.stride};
}

Correlation ForwardCorrelation(const ConvShape& conv, Layout layout,
                               const kernels::Table& kernels) {
  const Direction direction = {
      .read = conv.input,
      .written = conv.output,
      .read_weight_stride = conv.taps(),
      .written_weight_stride = conv.filters() / conv.output.channels * conv.taps(),
      .read_run = LongestRun(conv)};
  return Correlate(conv, direction, layout, kernels, [&](int result, int place, int extent) {
    return PixelOnAxis(conv, result, place, extent);
  });
}

Correlation BackwardCorrelation(const ConvShape& conv, Layout layout,
                                const kernels::Table& kernels) {
  // Each channel that is read has its weights far from the last one's. Where there are more weights
  // than results, a few such streams at a time are worth adding to the results again and again.
  constexpr int64_t kStreams = 32;
  const bool weights_dominate =
      conv.filters() * conv.taps() > std::max(kCachedFloats, conv.input.size() * layout.capacity());
  const Direction direction = {
      .read = conv.output,
      .written = conv.input,
      .read_weight_stride = conv.filters() / conv.output.channels * conv.taps(),
      .written_weight_stride = conv.taps(),
      .read_run = weights_dominate ? std::min(kStreams, LongestRun(conv)) : LongestRun(conv)};
  return Correlate(conv, direction, layout, kernels, [&](int result, int place, int extent) {
    const int distance = result + conv.padding - place;
    return distance % conv.stride == 0 ? IfInside(distance / conv.stride, extent) : std::nullopt;
  });
}

}  // namespace podring::tuned
