// A 3x3 convolution by Winograd's F(4x4, 3x3): one matrix product for each of a tile's 36 terms,
// with a row for each tile. Backward is the adjoint of each of those steps.
//
// The filters' terms are four times the size of the weights, so they never leave the cache: each
// block of them is made when a run of tiles needs it. Likewise, the side that is being computed has
// terms for only one panel of its channels at a time.
#include <algorithm>

#include "executor/engine/strided/ops/image_runs.h"
#include "executor/engine/strided/ops/ops.h"

namespace podring::strided {
namespace {

using kernels::kWinogradTerms;

// A matrix for each term, in the op's scratch.
struct Terms {
  int64_t offset = 0;
  int64_t row = 0;
  int64_t stride = 0;

  int64_t end() const { return offset + kWinogradTerms * stride; }
  kernels::Matrix Of(const Frame& frame, int term, int64_t column = 0) const {
    return {frame.scratch + offset + term * stride + column, row, 1};
  }
};

class Winograd final : public Op {
 public:
  Winograd(Window2d window, const View& x, const View& weight, const View& bias, const View& y)
      : Op({{y, Operand::kOutput}, {x, Operand::kAddedInput}, {weight}, {bias}}),
        loops_({Leading(y, 3), Leading(x, 3)}, Loops::Leaves::kRows),
        padding_{window.down.padding, window.across.padding},
        groups_(x.size(-1) / weight.size(1)),
        in_(weight.size(1)),
        out_(weight.size(0) / groups_),
        across_(CeilDiv(y.size(-2), kernels::kWinogradTile)),
        tiles_(across_ * CeilDiv(y.size(-3), kernels::kWinogradTile)) {}

  std::string name() const override { return "Winograd convolution"; }
  bool heavy() const override { return true; }
  int64_t least_samples() const override { return std::max<int64_t>(kMostTiles / tiles_, 1); }
  bool NeedsValues(int operand) const override {
    return (operand == kX && HasGradient(kWeight)) || (operand == kWeight && HasGradient(kX));
  }

  Needs Bind(const Machine& machine, int64_t most_samples) override {
    const int64_t rows =
        std::min(kMostTiles, most_samples * Leading(view(kY), 3).SampleSize() * tiles_);
    const int64_t channels = std::max(in_, out_);
    panel_ = std::min(machine.kernels.panel, kWidestPanel);
    int64_t end = 0;
    const auto place = [&](int64_t height, int64_t row) {
      const Terms terms = {.offset = end, .row = row, .stride = OddLines(height * row)};
      end = terms.end();
      return terms;
    };
    sources_ =
        place(rows, channels > kBlock ? OddLines(channels) : RoundUp(channels, kStateAlignment));
    filters_ = place(std::min(kBlock, channels), panel_);
    results_ = place(rows, panel_);
    inputs_ = place(rows, panel_);
    return {.scratch_floats = end};
  }

  void Forward(const Frame& frame) override {
    const kernels::TileKernels& transforms = frame.kernels.tiles;
    ForEachGroup(frame, [&](const ImageRun& run, Range in, Range out) {
      Transform(frame, run, transforms.input, kX, frame.Values(operands[kX]), in, sources_);
      ForEachPiece(out, panel_, [&](Range panel) {
        ForEachPiece({.end = in_}, kBlock, [&](Range block) {
          const kernels::FilterArgs filters =
              Filters(frame, frame.Values(operands[kWeight]), panel, block, /*backward=*/false);
          transforms.filters(filters);
          for (int term = 0; term < kWinogradTerms; ++term) {
            Prefetch(frame.Values(operands[kWeight]), panel, After(block, in_), term);
            Multiply(frame, term, run.items.size(), block, panel.size());
          }
        });
        Transform(frame, run, transforms.output, kY, frame.Values(operands[kY]), panel, results_);
      });
    });
  }

  void Backward(const Frame& frame) override {
    const kernels::TileKernels& transforms = frame.kernels.tiles;
    float* dy = frame.Gradient(operands[kY]);
    frame.AddTo({.data = frame.Gradient(operands[kBias]), .column = 1}, {dy, groups_ * out_, 1},
                PixelsOf(view(kY), frame), groups_ * out_);
    if (!HasGradient(kX) && !HasGradient(kWeight)) return;
    ForEachGroup(frame, [&](const ImageRun& run, Range in, Range out) {
      Transform(frame, run, transforms.output_adjoint, kY, dy, out, sources_);
      ForEachPiece(in, panel_, [&](Range panel) {
        if (HasGradient(kWeight)) {
          Transform(frame, run, transforms.input, kX, frame.Values(operands[kX]), panel, inputs_);
        }
        ForEachPiece({.end = out_}, kBlock, [&](Range block) {
          DifferentiateBlock(frame, run.items.size(), out.begin, block,
                             {.begin = panel.begin - in.begin, .end = panel.end - in.begin});
        });
        if (!HasGradient(kX)) return;
        Transform(frame, run, transforms.input_adjoint, kX, frame.Gradient(operands[kX]), panel,
                  results_);
      });
    });
  }

 private:
  enum { kY, kX, kWeight, kBias };
  static constexpr int64_t kTaps = 9;
  static constexpr int64_t kMostTiles = 96;  // In a run. Fewer would transform filters too often.
  static constexpr int64_t kBlock = 64;      // The channels that one product sums over.
  static constexpr int64_t kWidestPanel = 32;

  static void ForEachPiece(Range whole, int64_t most, absl::FunctionRef<void(Range)> visit) {
    for (int64_t first = whole.begin; first < whole.end; first += most) {
      visit({.begin = first, .end = std::min(first + most, whole.end)});
    }
  }

  // Calls visit(run, channels of x, channels of y).
  void ForEachGroup(const Frame& frame,
                    absl::FunctionRef<void(const ImageRun&, Range, Range)> visit) const {
    ForEachRun(loops_, frame.samples.size(), tiles_, kMostTiles, [&](const ImageRun& run) {
      for (int64_t group = 0; group < groups_; ++group) {
        visit(run, {group * in_, (group + 1) * in_}, {group * out_, (group + 1) * out_});
      }
    });
  }

  void Transform(const Frame& frame, const ImageRun& run, void (*kernel)(const kernels::TileArgs&),
                 int operand, float* data, Range channels, const Terms& terms) const {
    const float* bias = operand == kY ? frame.Values(operands[kBias]) : nullptr;
    run.ForEachImage(operand, data + channels.begin, [&](float* image, Range tiles, int64_t row) {
      kernel({.image = ImageOf(view(operand), image),
              .channels = channels.size(),
              .padding = operand == kX ? padding_ : kernels::Strides(),
              .across = across_,
              .first = tiles.begin,
              .count = tiles.size(),
              .terms = terms.Of(frame, 0, row * terms.row),
              .term_stride = terms.stride,
              .bias = bias != nullptr ? bias + channels.begin : nullptr});
    });
  }

  // `in` counts within the group. Forward has the outputs in the columns, and backward the inputs.
  kernels::FilterArgs Filters(const Frame& frame, float* weight, Range out, Range in,
                              bool backward) const {
    const kernels::Matrix by_output = {weight + (out.begin * in_ + in.begin) * kTaps, in_ * kTaps,
                                       kTaps};
    return {.filters = backward ? by_output : Transposed(by_output),
            .k = (backward ? out : in).size(),
            .n = (backward ? in : out).size(),
            .terms = filters_.Of(frame, 0),
            .term_stride = filters_.stride};
  }

  static Range After(Range block, int64_t end) {
    return {.begin = block.end, .end = std::min(block.end + block.size(), end)};
  }

  // A term's share of some filters, which then arrive from memory while the products run.
  void Prefetch(const float* weight, Range out, Range in, int term) const {
    const Range share = out.Part(term, kWinogradTerms);
    for (int64_t i = share.begin; i < share.end; ++i) {
      for (int64_t j = in.begin * kTaps; j < in.end * kTaps; j += kStateAlignment) {
        __builtin_prefetch(weight + i * in_ * kTaps + j, /*rw=*/0, /*locality=*/2);
      }
    }
  }

  // Columns past a short panel's end are computed too, since whole vectors are cheaper to store.
  void Multiply(const Frame& frame, int term, int64_t rows, Range block, int64_t columns) const {
    frame.Gemm({.m = rows,
                .n = RoundUp(columns, frame.kernels.lanes),
                .k = block.size(),
                .a = sources_.Of(frame, term, block.begin),
                .b = filters_.Of(frame, term),
                .c = results_.Of(frame, term),
                .accumulate = block.begin > 0});
  }

  // Both products of a term read the same part of y's gradient, and the second overwrites the
  // filters' term with its gradient.
  void DifferentiateBlock(const Frame& frame, int64_t rows, int64_t first_output, Range block,
                          Range in) const {
    const Range out = {.begin = first_output + block.begin, .end = first_output + block.end};
    const auto filters = [&](float* weight) { return Filters(frame, weight, out, in, true); };
    if (HasGradient(kX)) frame.kernels.tiles.filters(filters(frame.Values(operands[kWeight])));
    for (int term = 0; term < kWinogradTerms; ++term) {
      if (HasGradient(kX)) {
        Prefetch(frame.Values(operands[kWeight]), After(out, first_output + out_), in, term);
        Multiply(frame, term, rows, block, in.size());
      }
      if (!HasGradient(kWeight)) continue;
      Prefetch(frame.Gradient(operands[kWeight]), out, in, term);
      frame.Gemm({.m = block.size(),
                  .n = RoundUp(in.size(), frame.kernels.lanes),
                  .k = rows,
                  .a = Transposed(sources_.Of(frame, term, block.begin)),
                  .b = inputs_.Of(frame, term),
                  .c = filters_.Of(frame, term)});
    }
    if (!HasGradient(kWeight)) return;
    frame.kernels.tiles.filters_adjoint(filters(frame.Gradient(operands[kWeight])));
  }

  Loops loops_;
  kernels::Strides padding_;
  int64_t groups_;
  int64_t in_;  // Channels of a group, like the next.
  int64_t out_;
  int64_t across_;  // Tiles in a row,
  int64_t tiles_;   // and in an image.
  int64_t panel_ = 0;
  Terms sources_;  // Of all of x's channels, or in backward of y's gradient.
  Terms filters_;
  Terms results_;  // Of a panel of the other side.
  Terms inputs_;   // In backward, of that panel of x.
};

}  // namespace

OpPointer MakeWinograd(Window2d window, const View& x, const View& weight, const View& bias,
                       const View& y) {
  return std::make_unique<Winograd>(window, x, weight, bias, y);
}

}  // namespace podring::strided
