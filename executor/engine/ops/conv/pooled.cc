// A convolution, perhaps ReLU, and 2x2 max pooling as one stage. Pooling passes a gradient to one
// pixel in four, and ReLU stops many of those, so the weight gradient visits only the rest. They
// differ from lane to lane, so it reads its input as [sample][y][x][channel], where each row of a
// window is contiguous.

#include <algorithm>

#include "executor/engine/ops/conv/conv.h"
#include "executor/engine/ops/conv/geometry.h"
#include "executor/engine/ops/sparse_rows.h"
#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {
namespace {

constexpr int64_t kPoolWindow = 4;
// The pixels under a band of pooling windows stay in the first-level cache for all filters.
constexpr int64_t kBandFloats = 8192;

// One row of a filter, in whole vectors.
int64_t RowFloats(const ConvShape& conv, int lanes) {
  return RoundUp(int64_t{conv.size} * conv.input.channels, lanes);
}

Shape Padded(const ConvShape& conv) {
  return {.channels = conv.input.channels,
          .height = conv.input.height + 2 * conv.padding,
          .width = conv.input.width + 2 * conv.padding};
}

// Where the first pixel under each pooling window is, within a padded sample.
std::vector<int32_t> Corners(const ConvShape& conv, const Shape& pooled) {
  const Shape padded = Padded(conv);
  std::vector<int32_t> corners;
  for (int y = 0; y < pooled.height; ++y) {
    for (int x = 0; x < pooled.width; ++x) {
      corners.push_back(2 * conv.stride * (y * padded.width + x) * padded.channels);
    }
  }
  return corners;
}

class PooledConv final : public TunedStage {
 public:
  PooledConv(const StageContext& context, ConvShape conv, bool relu)
      : TunedStage(context),
        shape_(std::move(conv)),
        padded_(Padded(shape_)),
        row_floats_(RowFloats(shape_, layout_.lanes)),
        weight_(context, "weight"),
        bias_(context, "bias"),
        relu_(relu),
        pool_{.height = shape_.output.height,
              .width = shape_.output.width,
              .out_height = output_.shape.height,
              .out_width = output_.shape.width,
              .size = 2,
              .stride = 2},
        winners_(context.arena.Allocate<int32_t>(Plane(output_, layout_.blocks)).data()),
        corners_(Corners(shape_, output_.shape)),
        band_(std::max<int64_t>(kPoolWindow,
                                kBandFloats / (kPoolWindow * padded_.channels * layout_.lanes))),
        lists_(AllocateSparseRows(shape_.output.channels, band_ * layout_.lanes, context.arena)),
        sums_(context.arena.Allocate(shape_.output.channels * filter_floats())),
        pixel_major_(context.arena.Allocate(padded_.size() * layout_.lanes)),
        // The last window's last vector may reach past the last sample.
        samples_(context.arena.Allocate((padded_.size() + 1) * layout_.lanes)) {
    // Backward does not read the convolution's output, so its gradient takes its place.
    float* values = context.arena.Allocate(shape_.output.size() * layout_.capacity()).data();
    convolved_ = {.shape = shape_.output, .layout = layout_, .data = values, .gradient = values};
    StageContext inner = context;
    inner.outputs = {convolved_};
    conv_ = MakeConv(inner, shape_, ConvGradients::kInputOnly);
  }

  std::string kernel() const override { return conv_->kernel() + ", pooled, sparse gradient"; }
  int64_t scratch_floats() const override { return conv_->scratch_floats(); }

  void Forward(const Pass& pass) override {
    conv_->Forward(pass);
    ForEachPlane([&](int block, int64_t channel) {
      const int64_t out = Plane(output_, block, channel);
      kernels_.max_pool(convolved_.values() + Plane(convolved_, block, channel), pool_, {},
                        layout_.Valid(block, pass.samples), relu_, output_.values() + out,
                        winners_ + out);
    });
  }

  void Backward(const Pass& pass) override {
    float* bias_gradient = bias_.Gradient(pass);
    if (bias_gradient != nullptr) std::fill_n(bias_gradient, shape_.output.channels, 0.0F);
    for (int block = 0; block < layout_.blocks; ++block) {
      Rearrange(block);
      Share(shape_.output.channels, [&](int /*part*/, Range channels) {
        Accumulate(block, channels, bias_gradient);
        if (block + 1 == layout_.blocks) Store(channels, weight_.Gradient(pass));
      });
    }
    if (input_.gradient == nullptr) return;

    ForEachPlane([&](int block, int64_t channel) {
      const int64_t out = Plane(output_, block, channel);
      kernels_.max_pool_backward(output_.gradient + out, winners_ + out, pool_,
                                 GradientSink(convolved_, block, channel));
    });
    conv_->Backward(pass);
  }

 private:
  int64_t filter_floats() const { return shape_.size * row_floats_; }

  template <typename F>
  void ForEachPlane(const F& work) const {
    const int64_t channels = shape_.output.channels;
    Share(layout_.blocks * channels, [&](int /*part*/, Range planes) {
      for (int64_t i = planes.begin; i < planes.end; ++i) {
        work(static_cast<int>(i / channels), i % channels);
      }
    });
  }

  // Copies a block of the input into `samples_`. The padding is never written, and stays zero.
  void Rearrange(int block) const {
    const int64_t lanes = layout_.lanes;
    const int64_t line = int64_t{padded_.width} * padded_.channels;
    const int64_t margin = shape_.padding * (line + padded_.channels);
    Share(shape_.input.height, [&](int /*part*/, Range rows) {
      for (int64_t y = rows.begin; y < rows.end; ++y) {
        for (int64_t c = 0; c < padded_.channels; ++c) {
          kernels_.restride(
              input_.values() + Plane(input_, block, c) + y * shape_.input.width * lanes, lanes,
              shape_.input.width, nullptr, &pixel_major_[(margin + y * line + c) * lanes],
              padded_.channels * lanes);
        }
      }
      const int64_t first = (shape_.padding + rows.begin) * line;
      kernels_.transpose(&pixel_major_[first * lanes], lanes, rows.size() * line, lanes,
                         {.data = &samples_[first]}, padded_.size());
    });
  }

  void Accumulate(int block, Range channels, float* bias_gradient) const {
    const int32_t line = padded_.width * padded_.channels;
    for (int64_t first = 0; first < std::ssize(corners_); first += band_) {
      for (int64_t c = channels.begin; c < channels.end; ++c) {
        const int64_t out = Plane(output_, block, c) + first * layout_.lanes;
        const float sum =
            kernels_.list_winners({.gradient = output_.gradient + out,
                                   .winners = winners_ + out,
                                   .corners = &corners_[first],
                                   .length = std::min(band_, std::ssize(corners_) - first),
                                   .sample_stride = static_cast<int32_t>(padded_.size()),
                                   .down = shape_.stride * line,
                                   .right = shape_.stride * padded_.channels},
                                  lists_[c]);
        if (bias_gradient != nullptr) bias_gradient[c] += sum;
      }
      kernels_.sparse_product({.a = &lists_[channels.begin],
                               .m = channels.size(),
                               .b = samples_.data(),
                               .rows = shape_.size,
                               .row_stride = line,
                               .width = row_floats_,
                               .c = {.data = &sums_[channels.begin * filter_floats()],
                                     .accumulate = block > 0 || first > 0}});
    }
  }

  // Puts finished filters into PyTorch's order.
  void Store(Range channels, float* gradient) const {
    gradient += channels.begin * padded_.channels * shape_.window();
    for (int64_t filter = channels.begin; filter < channels.end; ++filter) {
      for (int64_t c = 0; c < padded_.channels; ++c) {
        for (int64_t y = 0; y < shape_.size; ++y) {
          const float* row = &sums_[filter * filter_floats() + y * row_floats_ + c];
          for (int64_t x = 0; x < shape_.size; ++x) *gradient++ = row[x * padded_.channels];
        }
      }
    }
  }

  ConvShape shape_;
  Shape padded_;  // Of the input.
  int64_t row_floats_;
  StageVariable weight_;
  StageVariable bias_;
  bool relu_;
  kernels::Pooling pool_;
  int32_t* winners_;
  std::vector<int32_t> corners_;
  int64_t band_;                         // In pooling windows.
  std::span<kernels::SparseRow> lists_;  // One for each filter.
  std::span<float> sums_;                // [filter][y][x][channel], with rows of `row_floats_`.
  std::span<float> pixel_major_;         // [y][x][channel][lane]
  std::span<float> samples_;             // [lane][y][x][channel]
  Tensor convolved_;
  std::unique_ptr<Stage> conv_;
};

}  // namespace

std::optional<Match> MatchPooledConv(const CallView& call) {
  const std::optional<ConvShape> conv = ConvShape::Of(call);
  if (!conv || conv->transposed || conv->depthwise || conv->groups > 1 ||
      !call.OwnVariable("weight")->trained()) {
    return std::nullopt;
  }
  std::optional<CallView> pool = call.OnlyReader();
  const bool relu = pool && pool->Is({"relu"}) && pool->output() == call.output();
  if (relu) pool = pool->OnlyReader();
  if (!pool || !pool->Is({"max_pool2d"}) || pool->Square("dilation") != 1) return std::nullopt;
  const Window window = pool->PoolingWindow().value_or(Window());
  const bool halves = window.size == 2 && window.stride == 2 && window.padding == 0;
  // Each multiplication takes about twice as long as a dense one, and idle lanes count.
  const bool pays = 2 * RowFloats(*conv, call.target().lanes.lanes) <
                    kPoolWindow * conv->size * conv->input.channels;
  if (!halves || !pays) return std::nullopt;
  return Match{.make = Making<PooledConv>(*conv, relu), .last = pool, .heavy = true};
}

}  // namespace podring::tuned
