#include "executor/engine/ops/conv/gradient.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {
namespace {

// Sums each weight's products in the lanes of a vector, and then across them. It takes a band of
// output rows at a time, small enough to stay in the cache, and reads the input from a zero-padded
// copy of the rows under that band.
class BandGradient final : public ConvGradient, StageView {
 public:
  BandGradient(ConvShape conv, const StageContext& context)
      : StageView(context), conv_(std::move(conv)) {
    // A longer band spreads the cost of summing across lanes; a shorter one keeps the output
    // gradients of a register block in the first-level cache.
    constexpr int64_t kGradientFloats = 112 * 16;
    const Shape& output = conv_.output;
    const int64_t most_rows = std::max<int64_t>(1, kGradientFloats / layout_.lanes / output.width);
    rows_ = CeilDiv(output.height, CeilDiv(output.height, most_rows));

    const int64_t width = conv_.input.width + 2 * conv_.padding;
    const auto offset = [&](int64_t y, int64_t x) { return (y * width + x) * layout_.lanes; };
    // An odd number of vectors, so that the channels do not compete for a few sets of the cache.
    channel_stride_ = offset(RowsUnder(rows_), 0) | layout_.lanes;
    for (int channel = 0; channel < conv_.input.channels; ++channel) {
      for (const int place : conv_.places) {
        taps_.push_back(static_cast<int32_t>(channel * channel_stride_ +
                                             offset(place / conv_.size, place % conv_.size)));
      }
    }
    for (int64_t y = 0; y < rows_; ++y) {
      for (int64_t x = 0; x < output.width; ++x) {
        positions_.push_back(static_cast<int32_t>(offset(y * conv_.stride, x * conv_.stride)));
      }
    }
  }

  int64_t scratch_floats() const override { return workers_.parts() * band_floats(); }

  void Run(float* gradient, float* scratch) const override {
    Share(output_.shape.channels, [&](int part, Range share) {
      for (Range channels = {.end = share.begin}; channels.end < share.end;) {
        channels = {.begin = channels.end,
                    .end = std::min(RoundUp(channels.end + 1, conv_.output.channels), share.end)};
        float* own = gradient + channels.begin * std::ssize(taps_);
        std::fill_n(own, channels.size() * std::ssize(taps_), 0.0F);
        for (int block = 0; block < layout_.blocks; ++block) {
          for (int64_t top = 0; top < conv_.output.height; top += rows_) {
            AddBand(block, top, channels, scratch + part * band_floats(), own);
          }
        }
      }
    });
  }

 private:
  int64_t band_floats() const { return conv_.input.channels * channel_stride_; }
  int64_t RowsUnder(int64_t rows) const { return (rows - 1) * conv_.stride + conv_.size; }

  // `channels` are all of one group.
  void AddBand(int block, int64_t top, Range channels, float* band, float* gradient) const {
    const int64_t group = channels.begin / conv_.output.channels;
    const int64_t rows = std::min(rows_, conv_.output.height - top);
    kernels_.pad({.input = input_.values() + Plane(input_, block, group * conv_.input.channels),
                  .channels = conv_.input.channels,
                  .height = conv_.input.height,
                  .width = conv_.input.width,
                  .padding = conv_.padding,
                  .first_row = top * conv_.stride - conv_.padding,
                  .rows = RowsUnder(rows),
                  .output = band,
                  .output_stride = channel_stride_});
    const int64_t first =
        Plane(output_, block, channels.begin) + top * conv_.output.width * layout_.lanes;
    kernels_.weight_gradient({.input = band,
                              .taps = taps_.data(),
                              .num_taps = std::ssize(taps_),
                              .positions = positions_.data(),
                              .num_positions = rows * conv_.output.width,
                              .output_gradient = output_.gradient + first,
                              .channels = channels.size(),
                              .output_stride = Plane(output_, 0, 1),
                              .gradient = gradient});
  }

  ConvShape conv_;
  int64_t rows_;  // Of the output; the last band may have fewer.
  int64_t channel_stride_;
  std::vector<int32_t> taps_;       // In the order of one output channel's weights.
  std::vector<int32_t> positions_;  // Of a whole band, row by row.
};

// For each tap, a matrix product of the output's gradient and a copy of the input that has the
// channels in its lanes. Nothing is summed across lanes, which would dominate on a small map, and
// padding is skipped.
class ProductGradient final : public ConvGradient, StageView {
 public:
  ProductGradient(ConvShape conv, const StageContext& context)
      : StageView(context),
        conv_(std::move(conv)),
        row_stride_(OddLines(conv_.input.channels)),
        // A whole number of register blocks.
        slice_(RoundUp(CeilDiv(kCachedFloats / 2, conv_.taps() * conv_.input.channels), 12)),
        tap_stride_(OddLines(slice_ * conv_.input.channels)) {
    const int64_t outputs = layout_.blocks * conv_.output.plane();
    const int64_t longest =
        std::clamp<int64_t>(kCachedFloats / row_stride_, 128, 256) / layout_.lanes;
    const int64_t chunks = CeilDiv(outputs, longest);
    std::vector<int64_t> row_of(layout_.blocks * conv_.input.plane(), -1);
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      for (const int place : conv_.places) {
        starts_.push_back(std::ssize(pairs_));
        AddPairs(Range{.end = outputs}.Part(chunk, chunks), place, row_of);
      }
    }
    starts_.push_back(std::ssize(pairs_));
  }

  int64_t scratch_floats() const override {
    return rows_floats() + workers_.parts() * sums_floats();
  }

  void Run(float* gradient, float* scratch) const override {
    for (int64_t group = 0; group < conv_.groups; ++group) RunGroup(group, gradient, scratch);
  }

 private:
  int64_t rows_floats() const { return std::ssize(pixels_) * layout_.lanes * row_stride_; }
  int64_t sums_floats() const { return conv_.taps() * tap_stride_; }

  void RunGroup(int64_t group, float* gradient, float* scratch) const {
    const float* input = input_.values() + Plane(input_, 0, group * conv_.input.channels);
    Share(std::ssize(pixels_), [&](int /*part*/, Range share) {
      for (int64_t i = share.begin; i < share.end; ++i) {
        kernels_.transpose(input + pixels_[i], Plane(input_, 0, 1), conv_.input.channels,
                           layout_.lanes, {.data = scratch + i * layout_.lanes * row_stride_},
                           row_stride_);
      }
    });
    Share(conv_.output.channels, [&](int part, Range share) {
      float* sums = scratch + rows_floats() + part * sums_floats();
      const int64_t end = group * conv_.output.channels + share.end;
      for (int64_t first = end - share.size(); first < end; first += slice_) {
        const Range slice = {.begin = first, .end = std::min(first + slice_, end)};
        float* filters = gradient + first * conv_.input.channels * conv_.taps();
        Multiply(slice, scratch, conv_.taps() == 1 ? filters : sums);
        if (conv_.taps() == 1) continue;
        kernels_.transpose(sums, tap_stride_, conv_.taps(), slice.size() * conv_.input.channels,
                           {.data = filters}, conv_.taps());
      }
    });
  }

  // `outputs` and `row_of` count the pixels of all blocks.
  void AddPairs(Range outputs, int place, std::vector<int64_t>& row_of) {
    for (int64_t i = outputs.begin; i < outputs.end; ++i) {
      const int64_t block = i / conv_.output.plane();
      const int64_t output = i % conv_.output.plane();
      const int64_t input = conv_.PixelUnder(output, place);
      if (input < 0) continue;
      int64_t& row = row_of[block * conv_.input.plane() + input];
      if (row < 0) {
        row = std::ssize(pixels_) * layout_.lanes;
        pixels_.push_back(Plane(input_, block) + input * layout_.lanes);
      }
      pairs_.push_back({.input = row, .output = Plane(output_, block) + output * layout_.lanes});
    }
  }

  // Writes sums[tap][output channel][input channel].
  void Multiply(Range channels, const float* rows, float* sums) const {
    for (int64_t i = 0; i + 1 < std::ssize(starts_); ++i) {
      kernels_.outer_product(
          {.pairs = pairs_.data() + starts_[i],
           .num_pairs = starts_[i + 1] - starts_[i],
           .a = output_.gradient + Plane(output_, 0, channels.begin),
           .a_stride = Plane(output_, 0, 1),
           .b = rows,
           .b_stride = row_stride_,
           .c = {.data = sums + i % conv_.taps() * tap_stride_, .accumulate = i >= conv_.taps()},
           .c_stride = conv_.input.channels,
           .m = channels.size(),
           .n = conv_.input.channels});
    }
  }

  ConvShape conv_;
  int64_t row_stride_;
  int64_t slice_;  // The output channels whose sums are in the cache together.
  int64_t tap_stride_;
  std::vector<int64_t> pixels_;  // The offsets of those that are read. Each becomes a row a lane.
  // By chunk of the output, whose rows stay in the cache, and then by tap.
  std::vector<kernels::Position> pairs_;
  std::vector<int64_t> starts_;
};

}  // namespace

std::unique_ptr<ConvGradient> ConvGradient::For(const ConvShape& conv,
                                                const StageContext& context) {
  // In multiplications, for one output channel of one block.
  constexpr int64_t kLaneSumCost = 8;
  constexpr int64_t kTransposeCost = 12;
  const int64_t channels = conv.input.channels;
  const int64_t bands = channels * conv.taps() * (conv.output.plane() + kLaneSumCost);
  int64_t products = kTransposeCost * conv.input.size() / conv.output.channels;
  for (const int place : conv.places)
    products += conv.Uses(place) * RoundUp(channels, context.kernels.lanes);
  if (products < bands) return std::make_unique<ProductGradient>(conv, context);
  return std::make_unique<BandGradient>(conv, context);
}

}  // namespace podring::tuned
