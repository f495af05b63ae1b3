// A convolution along time, as matrix products of the rows that each tap reads. Padding is
// skipped, not multiplied.
#include <algorithm>
#include <optional>
#include <vector>

#include "executor/engine/strided/ir/loops.h"
#include "executor/engine/strided/ops/layer.h"
#include "executor/engine/strided/ops/ops.h"

namespace podring::strided {
namespace {

// Evenly spaced rows of a result that all read the same taps.
struct Band {
  int64_t source = 0;  // Offsets of the first row.
  int64_t target = 0;
  int64_t rows = 0;
  Range taps;
};

// The products that compute y from x, or x's gradient from that of y.
struct Sweep {
  int64_t source_row = 0;  // Strides between a band's rows.
  int64_t target_row = 0;
  std::vector<Band> bands;
  std::vector<kernels::GemmTap> taps = {{}};  // The first keeps it from being null.
};

// Row i of a run reads the source's row i * step + shift, for each tap that has a shift.
struct Run {
  int64_t rows = 0;
  int64_t step = 1;
  std::vector<std::optional<int64_t>> shifts;

  // Those that find their row among so many.
  Range RowsWithin(size_t tap, int64_t length) const {
    if (!shifts[tap]) return {};
    const auto first_from = [&](int64_t row) {
      return std::min(CeilDiv(std::max<int64_t>(row - *shifts[tap], 0), step), rows);
    };
    return {.begin = first_from(0), .end = first_from(length)};
  }
};

class Conv1d final : public Layer {
 public:
  Conv1d(kernels::Slide window, const View& x, const View& weight, const View& bias, const View& y)
      : Layer(x, weight, bias, y),
        window_(window),
        taps_(weight.size(0)),
        loops_({Leading(y, 2), Leading(x, 2)}, Loops::Leaves::kNothing) {}

  std::string name() const override { return "conv1d"; }
  int64_t least_samples() const override { return 1; }

  Needs Bind(const Machine& machine, int64_t /*most_samples*/) override {
    tap_floats_ = PackedFloats(machine.kernels);
    const auto [size, stride, dilation, padding] = window_;
    outputs_ = {.rows = view(kY).size(-2), .step = stride};
    for (int64_t tap = 0; tap < taps_; ++tap)
      outputs_.shifts.emplace_back(tap * dilation - padding);
    forward_ = {.source_row = stride * view(kX).stride(-2), .target_row = view(kY).stride(-2)};
    AddBands(outputs_, view(kX), /*target=*/0, forward_);

    // With a stride, inputs that far apart meet the same taps.
    const int64_t inputs = view(kX).size(-2);
    backward_ = {.source_row = forward_.target_row, .target_row = forward_.source_row};
    for (int64_t phase = 0; phase < std::min(stride, inputs); ++phase) {
      Run run = {.rows = CeilDiv(inputs - phase, stride)};
      for (const std::optional<int64_t> shift : outputs_.shifts) {
        const int64_t distance = phase - *shift;
        run.shifts.push_back(distance % stride == 0 ? std::optional(distance / stride)
                                                    : std::nullopt);
      }
      AddBands(run, view(kY), phase * view(kX).stride(-2), backward_);
    }
    return {.prepared_floats = taps_ * tap_floats_};
  }

  void Prepare(const Frame& frame, bool backward) override {
    for (int64_t tap = 0; tap < taps_; ++tap) {
      Pack(frame, backward, tap * view(kWeight).stride(0), frame.prepared + tap * tap_floats_);
    }
  }

  void Forward(const Frame& frame) override {
    loops_.ForEach(frame.samples.size(), [&](const Loops::Block& block) {
      Multiply(frame, forward_, block.At(kX, frame.Values(operands[kX])),
               block.At(kY, frame.Values(operands[kY])),
               {.n = out_, .k = in_, .bias = frame.Values(operands[kBias])});
    });
  }

  void Backward(const Frame& frame) override {
    loops_.ForEach(frame.samples.size(), [&](const Loops::Block& block) {
      float* dy = block.At(kY, frame.Gradient(operands[kY]));
      AddBiasGradient(frame, MatrixOf(view(kY), dy), outputs_.rows);
      if (HasGradient(kX)) {
        Multiply(frame, backward_, dy, block.At(kX, frame.Gradient(operands[kX])),
                 {.n = in_, .k = out_, .accumulate = operands[kX].accumulate});
      }
      for (int64_t tap = 0; tap < taps_ && HasGradient(kWeight); ++tap) {
        const Range rows = outputs_.RowsWithin(tap, view(kX).size(-2));
        if (rows.empty()) continue;
        float* x = block.At(kX, frame.Values(operands[kX])) +
                   (rows.begin * window_.stride + *outputs_.shifts[tap]) * view(kX).stride(-2);
        AddWeightGradient(frame, tap * view(kWeight).stride(0),
                          {.data = x, .row = forward_.source_row, .column = 1},
                          MatrixOf(view(kY), dy + rows.begin * forward_.target_row), rows.size());
      }
    });
  }

 private:
  void AddBands(const Run& run, const View& source, int64_t target, Sweep& sweep) const {
    std::vector<int64_t> edges = {0, run.rows};
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const Range rows = run.RowsWithin(tap, source.size(-2));
      edges.insert(edges.end(), {rows.begin, rows.end});
    }
    std::ranges::sort(edges);
    edges.erase(std::ranges::unique(edges).begin(), edges.end());
    for (size_t i = 0; i + 1 < edges.size(); ++i) {
      const int64_t first_tap = std::ssize(sweep.taps);
      for (int64_t tap = 0; tap < taps_; ++tap) {
        if (!run.RowsWithin(tap, source.size(-2)).contains(edges[i])) continue;
        sweep.taps.push_back({.a = *run.shifts[tap] * source.stride(-2), .b = tap * tap_floats_});
      }
      sweep.bands.push_back({.source = edges[i] * sweep.source_row,
                             .target = target + edges[i] * sweep.target_row,
                             .rows = edges[i + 1] - edges[i],
                             .taps = {.begin = first_tap, .end = std::ssize(sweep.taps)}});
    }
  }

  static void Multiply(const Frame& frame, const Sweep& sweep, float* source, float* target,
                       kernels::GemmArgs args) {
    args.b.data = frame.prepared;
    args.packed_k = args.k;
    for (const Band& band : sweep.bands) {
      args.m = band.rows;
      args.a = {.data = source + band.source, .row = sweep.source_row, .column = 1};
      args.c = {.data = target + band.target, .row = sweep.target_row, .column = 1};
      args.taps = sweep.taps.data() + band.taps.begin;
      args.num_taps = band.taps.size();
      frame.Gemm(args);
    }
  }

  kernels::Slide window_;
  int64_t taps_;
  Loops loops_;
  int64_t tap_floats_ = 0;  // Of packed weights.
  Run outputs_;
  Sweep forward_;
  Sweep backward_;
};

}  // namespace

OpPointer MakeConv1d(kernels::Slide window, const View& x, const View& weight, const View& bias,
                     const View& y) {
  return std::make_unique<Conv1d>(window, x, weight, bias, y);
}

}  // namespace podring::strided
