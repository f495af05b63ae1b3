// A 3x3 convolution by Winograd's F(4x4, 3x3): one matrix product for each of a tile's 36 terms,
// with a row for each tile. Backward is the adjoint of each of those steps.
#include <algorithm>

#include "executor/engine/strided/ops/layer.h"
#include "executor/engine/strided/ops/ops.h"

namespace podring::strided {
namespace {

class FilterTerms final : public Op {
 public:
  FilterTerms(const View& taps, const View& terms) : Op({{terms, Operand::kOutput}, {taps}}) {}

  std::string name() const override { return "arithmetic"; }
  bool NeedsValues(int /*operand*/) const override { return false; }

  void Forward(const Frame& frame) override {
    frame.kernels.tiles.filters(frame.Values(operands[1]), count(), {frame.Values(operands[0])});
  }
  void Backward(const Frame& frame) override {
    frame.kernels.tiles.filters_adjoint(frame.Gradient(operands[0]), count(),
                                        {frame.Gradient(operands[1]), /*accumulate=*/true});
  }

 private:
  int64_t count() const { return view(0).SampleSize() / kernels::kWinogradTerms; }
};

class Winograd final : public Layer {
 public:
  Winograd(Window2d window, const View& x, const View& terms, const View& bias, const View& y)
      : Layer(x, terms, bias, y),
        padding_{window.down.padding, window.across.padding},
        across_(CeilDiv(y.size(-2), kernels::kWinogradTile)),
        tiles_(across_ * CeilDiv(y.size(-3), kernels::kWinogradTile)) {
    operands[kX].role = Operand::kAddedInput;  // The tiles overlap.
  }

  std::string name() const override { return "Winograd convolution"; }
  int64_t least_samples() const override { return std::max<int64_t>(kMostRows / tiles_, 1); }

  Needs Bind(const Machine& machine, int64_t /*most_samples*/) override {
    term_floats_ = PackedFloats(machine.kernels);
    return {.prepared_floats = kernels::kWinogradTerms * term_floats_,
            .scratch_floats = kernels::kWinogradTerms * (TermStride(kX) + TermStride(kY))};
  }

  void Prepare(const Frame& frame, bool backward) override {
    for (int term = 0; term < kernels::kWinogradTerms; ++term) {
      Pack(frame, backward, term * in_ * out_, frame.prepared + term * term_floats_);
    }
  }

  void Forward(const Frame& frame) override {
    const kernels::TileKernels& transforms = frame.kernels.tiles;
    ForEachRun(frame, [&](Range tiles) {
      Transform(frame, transforms.input, kX, frame.Values(operands[kX]), tiles);
      for (int term = 0; term < kernels::kWinogradTerms; ++term) {
        Multiply(frame, term, kX, kY, tiles.size());
      }
      Transform(frame, transforms.output, kY, frame.Values(operands[kY]), tiles);
    });
  }

  void Backward(const Frame& frame) override {
    const kernels::TileKernels& transforms = frame.kernels.tiles;
    float* dy = frame.Gradient(operands[kY]);
    AddBiasGradient(frame, {dy, out_, 1}, frame.samples.size() * view(kY).SampleSize() / out_);
    ForEachRun(frame, [&](Range tiles) {
      Transform(frame, transforms.output_adjoint, kY, dy, tiles);
      if (HasGradient(kWeight))
        Transform(frame, transforms.input, kX, frame.Values(operands[kX]), tiles);
      for (int term = 0; term < kernels::kWinogradTerms; ++term) {
        if (HasGradient(kWeight)) {
          AddWeightGradient(frame, term * in_ * out_, Terms(frame, kX, term),
                            Terms(frame, kY, term), tiles.size());
        }
        if (HasGradient(kX)) Multiply(frame, term, kY, kX, tiles.size());
      }
      if (!HasGradient(kX)) return;
      Transform(frame, transforms.input_adjoint, kX, frame.Gradient(operands[kX]), tiles);
    });
  }

 private:
  // Of a product. More would leave the cache, and fewer would read the weights too often.
  static constexpr int64_t kMostRows = 128;

  // An odd number of cache lines, so that a tile's terms do not compete for one set.
  int64_t TermStride(int operand) const {
    return RoundUp(kMostRows * view(operand).size(-1), kStateAlignment) | kStateAlignment;
  }
  kernels::Matrix Terms(const Frame& frame, int operand, int term) const {
    float* first = frame.scratch + (operand == kY ? kernels::kWinogradTerms * TermStride(kX) : 0);
    return {first + term * TermStride(operand), view(operand).size(-1), 1};
  }

  // The tiles of all the frame's samples are numbered in one sequence.
  void ForEachRun(const Frame& frame, absl::FunctionRef<void(Range)> visit) const {
    const Range all = {.end = frame.samples.size() * tiles_};
    const int64_t runs = CeilDiv(all.size(), kMostRows);
    for (int64_t run = 0; run < runs; ++run) visit(all.Part(run, runs));
  }

  void Transform(const Frame& frame, void (*kernel)(const kernels::TileArgs&), int operand,
                 float* data, Range tiles) const {
    const kernels::Matrix terms = Terms(frame, operand, 0);
    for (int64_t next = tiles.begin, count = 0; next < tiles.end; next += count) {
      count = std::min(tiles.end - next, tiles_ - next % tiles_);
      kernel({.image = ImageOf(view(operand), data + next / tiles_ * view(operand).stride(0)),
              .channels = terms.row,
              .padding = operand == kX ? padding_ : kernels::Strides(),
              .across = across_,
              .first = next % tiles_,
              .count = count,
              .terms = terms.data + (next - tiles.begin) * terms.row,
              .term_stride = TermStride(operand),
              .bias = frame.Values(operands[kBias])});
    }
  }

  void Multiply(const Frame& frame, int term, int from, int to, int64_t rows) const {
    const int64_t k = view(from).size(-1);
    frame.Gemm({.m = rows,
                .n = view(to).size(-1),
                .k = k,
                .a = Terms(frame, from, term),
                .b = {.data = frame.prepared + term * term_floats_},
                .c = Terms(frame, to, term),
                .packed_k = k});
  }

  kernels::Strides padding_;
  int64_t across_;  // Tiles in a row,
  int64_t tiles_;   // and in an image.
  int64_t term_floats_ = 0;
};

}  // namespace

OpPointer MakeFilterTerms(const View& taps, const View& terms) {
  return std::make_unique<FilterTerms>(taps, terms);
}

OpPointer MakeWinograd(Window2d window, const View& x, const View& terms, const View& bias,
                       const View& y) {
  return std::make_unique<Winograd>(window, x, terms, bias, y);
}

}  // namespace podring::strided
