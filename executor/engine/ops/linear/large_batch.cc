// A linear layer on hundreds of samples or more, with any ReLU after it.
//
// The batch stays in the lanes, and is taken a few blocks at a time, so that what the products read
// again and again stays in the cache. A sample of several rows counts as that many blocks.
#include <algorithm>
#include <array>

#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {
namespace {

constexpr int kLargeBatch = 128;

class LargeBatchLinear final : public TunedStage {
 public:
  // The weights are [out][in] as in nn.Linear, or else the other way round.
  LargeBatchLinear(const StageContext& context, std::string_view weight, bool by_output, bool relu)
      : TunedStage(context),
        weight_(context, weight),
        bias_(context, "bias"),
        adds_to_weight_(weight_.begun(context)),
        adds_to_bias_(bias_.begun(context)),
        by_output_(by_output),
        relu_(relu),
        in_(input_.type.dims.back()),
        out_(output_.type.dims.back()),
        rows_(input_.type.size() / in_) {}

  std::string kernel() const override { return relu_ ? "blocked matmul + ReLU" : "blocked matmul"; }
  int64_t scratch_floats() const override {
    return RoundUp(in_ * out_, kStateAlignment) + workers_.parts() * part_floats();
  }

  void Forward(const Pass& pass) override {
    const float* weights = WeightsBy(/*output=*/true, pass);
    ForEachGroup(pass, [&](Range units) {
      float* y = Unit(output_.values(), out_, units.begin);
      Multiply(weights, bias_.Values(pass), Unit(input_.values(), in_, units.begin), in_,
               {.data = y}, out_, units.size());
      if (relu_) kernels_.activate(Rectifying(units), y);
    });
  }

  void Backward(const Pass& pass) override {
    const float* weights = input_.gradient != nullptr ? WeightsBy(/*output=*/false, pass) : nullptr;
    ForEachGroup(pass, [&](Range units) {
      float* dy = Unit(output_.gradient, out_, units.begin);
      if (relu_) kernels_.activate_backward(Rectifying(units), dy, {}, {.data = dy});
      if (weights == nullptr) return;
      Multiply(weights, nullptr, dy, out_,
               {.data = Unit(input_.gradient, in_, units.begin), .accumulate = input_.accumulate},
               in_, units.size());
    });
    if (weights != nullptr && !input_.accumulate) {
      std::fill(Unit(input_.gradient, in_, UnitsIn(pass)),
                Unit(input_.gradient, in_, layout_.blocks * rows_), 0.0F);
    }
    if (weight_.trained()) WeightGradient(pass);
    if (bias_.trained()) SumIntoBias(pass);
  }

 private:
  // A product takes this many of its terms at a time, whose vectors fill the first-level cache.
  static constexpr int64_t kTerms = 128;
  static constexpr int64_t kMostUnits = kTerms / 4;  // With the fewest lanes.

  // A unit is one row of a block's samples. Blocks without a sample are passed over.
  int64_t UnitsIn(const Pass& pass) const { return CeilDiv(pass.samples, layout_.lanes) * rows_; }
  float* Unit(float* batch, int64_t features, int64_t unit) const {
    return batch + unit * features * layout_.lanes;
  }
  int64_t part_floats() const { return kTerms * OddLines(std::max(in_, out_)); }
  float* PartScratch(const Pass& pass, int part) const {
    return pass.scratch + RoundUp(in_ * out_, kStateAlignment) + part * part_floats();
  }

  kernels::ActivateArgs Rectifying(Range units) const {
    return {.channel = {.length = units.size() * out_, .blocks = 1, .samples = layout_.lanes},
            .x = Unit(output_.values(), out_, units.begin),
            .activation = {.kind = kernels::Activation::kRelu}};
  }

  // With a row for each output, or else for each input.
  const float* WeightsBy(bool output, const Pass& pass) const {
    if (output == by_output_) return weight_.Values(pass);
    const int64_t rows = by_output_ ? out_ : in_;
    const int64_t columns = by_output_ ? in_ : out_;
    kernels_.transpose(weight_.Values(pass), columns, rows, columns, {.data = pass.scratch}, rows);
    return pass.scratch;
  }

  template <typename F>
  void ForEachGroup(const Pass& pass, const F& work) const {
    const int64_t size = kernels_.product_vectors;
    Share(CeilDiv(UnitsIn(pass), size), [&](int /*part*/, Range groups) {
      for (int64_t first = groups.begin * size; first < groups.end * size; first += size) {
        work(Range{.begin = first, .end = std::min(first + size, UnitsIn(pass))});
      }
    });
  }

  // From units of `read` features to units of `written`.
  void Multiply(const float* weights, const float* bias, const float* x, int64_t read,
                kernels::Sink y, int64_t written, int64_t units) const {
    const int64_t lanes = layout_.lanes;
    const int64_t runs = CeilDiv(read, kTerms);
    for (int64_t run = 0; run < runs; ++run) {
      const Range terms = Range{.end = read}.Part(run, runs);
      kernels_.product({.a = weights + terms.begin,
                        .a_strides = {.row = read, .column = 1},
                        .b = x + terms.begin * lanes,
                        .b_strides = {.row = lanes, .column = read * lanes},
                        .bias = run == 0 ? bias : nullptr,
                        .c = {.data = y.data, .accumulate = y.accumulate || run > 0},
                        .c_strides = {.row = lanes, .column = written * lanes},
                        .m = written,
                        .k = terms.size(),
                        .n = units});
    }
  }

  // The factor for the weights' rows stays in the lanes, and the other is turned into rows.
  void WeightGradient(const Pass& pass) const {
    const int64_t lanes = layout_.lanes;
    const int64_t rows = by_output_ ? out_ : in_;
    const int64_t columns = by_output_ ? in_ : out_;
    float* left = by_output_ ? output_.gradient : input_.values();
    float* right = by_output_ ? input_.values() : output_.gradient;
    const int64_t stride = OddLines(columns);
    Share(rows, [&](int part, Range share) {
      float* turned = PartScratch(pass, part);
      std::array<kernels::Position, kMostUnits> pairs = {};
      for (int64_t first = 0; first < UnitsIn(pass); first += kTerms / lanes) {
        const int64_t count = std::min(kTerms / lanes, UnitsIn(pass) - first);
        for (int64_t i = 0; i < count; ++i) {
          kernels_.transpose(Unit(right, columns, first + i), lanes, columns, lanes,
                             {.data = turned + i * lanes * stride}, stride);
          pairs[i] = {.input = i * lanes, .output = (first + i) * rows * lanes};
        }
        kernels_.outer_product({.pairs = pairs.data(),
                                .num_pairs = count,
                                .a = left + share.begin * lanes,
                                .a_stride = lanes,
                                .b = turned,
                                .b_stride = stride,
                                .c = {.data = weight_.Gradient(pass) + share.begin * columns,
                                      .accumulate = adds_to_weight_ || first > 0},
                                .c_stride = columns,
                                .m = share.size(),
                                .n = columns});
      }
    });
  }

  void SumIntoBias(const Pass& pass) const {
    float* sums = PartScratch(pass, 0);
    for (int64_t unit = 0; unit < UnitsIn(pass); ++unit) {
      kernels_.copy(Unit(output_.gradient, out_, unit), out_,
                    {.data = sums, .accumulate = unit > 0});
    }
    kernels_.sum_lanes(sums, out_, {.data = bias_.Gradient(pass), .accumulate = adds_to_bias_});
  }

  StageVariable weight_;
  StageVariable bias_;
  bool adds_to_weight_;
  bool adds_to_bias_;
  bool by_output_;
  bool relu_;
  int64_t in_;
  int64_t out_;
  int64_t rows_;  // Of a sample.
};

}  // namespace

std::optional<Match> MatchLargeBatchLinear(const CallView& call) {
  const bool layer = call.Is({"linear"});
  if (!(layer || call.Is({"matmul", "mm"})) || call.target().lanes.capacity() < kLargeBatch ||
      call.input().empty() || call.input().size() != call.output().size()) {
    return std::nullopt;
  }
  const std::string_view name = layer ? "weight" : call.Is({"mm"}) ? "mat2" : "other";
  const int64_t in = call.input().back();
  const int64_t out = call.output().back();
  const auto has = [&](std::string_view role, const CallView::Dims& dims) {
    return call.Parameter(role) != nullptr && call.Parameter(role)->dims == dims;
  };
  if (!has(name, layer ? CallView::Dims{out, in} : CallView::Dims{in, out}) ||
      (call.Arg("bias").kind_case() != proto::Argument::KIND_NOT_SET && !has("bias", {out})) ||
      CountOf(call.input()) / in != CountOf(call.output()) / out) {
    return std::nullopt;
  }
  std::optional<CallView> relu = call.OnlyReader();
  if (relu && !relu->Is({"relu"})) relu.reset();
  return Match{.make = Making<LargeBatchLinear>(name, layer, relu.has_value()),
               .last = relu,
               .heavy = true,
               .keeps_output = relu.has_value()};
}

}  // namespace podring::tuned
