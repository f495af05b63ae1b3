#include "executor/engine/tuned/conv_geometry.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "common/range.h"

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
  int64_t weights_per_read_channel;
  int64_t weights_per_written_channel;
};

// source(result, place, extent) is as for GroupAxis, on an axis that has `extent` pixels to read.
template <typename F>
Correlation Correlate(const Direction& direction, int window, const kernels::Table& kernels,
                      const F& source) {
  const auto axis = [&](int results, int extent) {
    return GroupAxis(results, window,
                     [&](int result, int place) { return source(result, place, extent); });
  };
  const Shape& read = direction.read;
  const AxisGroups row_groups = axis(direction.written.height, read.height);
  const AxisGroups column_groups = axis(direction.written.width, read.width);

  Correlation table{.weight_stride = direction.weights_per_written_channel};
  for (const auto& [row_taps, rows] : row_groups) {
    for (const auto& [column_taps, columns] : column_groups) {
      const int64_t first_tap = std::ssize(table.taps);
      for (int channel = 0; channel < read.channels; ++channel) {
        const auto weights = static_cast<int32_t>(channel * direction.weights_per_read_channel);
        for (const auto& [ky, dy] : row_taps) {
          for (const auto& [kx, dx] : column_taps) {
            table.taps.push_back({.input = Offset(read, channel, dy, dx, kernels.lanes),
                                  .weight = weights + ky * window + kx});
          }
        }
      }

      Range group = {.begin = std::ssize(table.positions)};
      for (const AxisPosition row : rows) {
        for (const AxisPosition column : columns) {
          table.positions.push_back(
              {.input = Offset(read, 0, row.first_read, column.first_read, kernels.lanes),
               .output = Offset(direction.written, 0, row.result, column.result, kernels.lanes)});
        }
      }
      group.end = std::ssize(table.positions);

      const int64_t tiles = CeilDiv(group.size(), kernels.tile_positions);
      for (int64_t tile = 0; tile < tiles; ++tile) {
        const Range positions = group.Part(tile, tiles);
        table.tiles.push_back({.first_tap = static_cast<int32_t>(first_tap),
                               .num_taps = static_cast<int32_t>(std::ssize(table.taps) - first_tap),
                               .first_position = static_cast<int32_t>(positions.begin),
                               .num_positions = static_cast<int32_t>(positions.size())});
      }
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

}  // namespace

ConvShape ConvShape::Of(const Model& model, int node) {
  const proto::Window& window = model.node(node).conv().window();
  return {.input = model.shape(model.node(node).inputs(0)),
          .output = model.shape(node + 1),
          .size = window.size(),
          .stride = window.stride(),
          .padding = window.padding()};
}

Correlation ForwardCorrelation(const ConvShape& conv, const kernels::Table& kernels) {
  const Direction direction = {.read = conv.input,
                               .written = conv.output,
                               .weights_per_read_channel = conv.window(),
                               .weights_per_written_channel = conv.input.channels * conv.window()};
  return Correlate(direction, conv.size, kernels, [&](int result, int place, int extent) {
    return IfInside(result * conv.stride - conv.padding + place, extent);
  });
}

Correlation BackwardCorrelation(const ConvShape& conv, const kernels::Table& kernels) {
  const Direction direction = {.read = conv.output,
                               .written = conv.input,
                               .weights_per_read_channel = conv.input.channels * conv.window(),
                               .weights_per_written_channel = conv.window()};
  return Correlate(direction, conv.size, kernels, [&](int result, int place, int extent) {
    const int distance = result + conv.padding - place;
    return distance % conv.stride == 0 ? IfInside(distance / conv.stride, extent) : std::nullopt;
  });
}

Bands WeightGradientBands(const ConvShape& conv, const kernels::Table& kernels) {
  // A longer band spreads the cost of summing across lanes; a shorter one keeps the output
  // gradients of a register block in the first-level cache.
  constexpr int64_t kBandFloats = 112 * 16;
  const int64_t most_rows = std::max<int64_t>(1, kBandFloats / kernels.lanes / conv.output.width);
  const int64_t count = CeilDiv(conv.output.height, most_rows);

  Bands bands{.rows = static_cast<int>(CeilDiv(conv.output.height, count))};
  const Shape padded = {.channels = conv.input.channels,
                        .height = (bands.rows - 1) * conv.stride + conv.size,
                        .width = conv.input.width + 2 * conv.padding};
  bands.channel_stride = padded.plane() * kernels.lanes;
  for (int channel = 0; channel < padded.channels; ++channel) {
    for (int y = 0; y < conv.size; ++y) {
      for (int x = 0; x < conv.size; ++x) {
        bands.taps.push_back(Offset(padded, channel, y, x, kernels.lanes));
      }
    }
  }
  for (int y = 0; y < bands.rows; ++y) {
    for (int x = 0; x < conv.output.width; ++x) {
      bands.positions.push_back(Offset(padded, 0, y * conv.stride, x * conv.stride, kernels.lanes));
    }
  }
  return bands;
}

}  // namespace podring::tuned
