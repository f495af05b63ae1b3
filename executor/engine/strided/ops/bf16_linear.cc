// A linear layer whose factors are bf16 and whose sums are float32, by oneDNN, which uses AMX or
// AVX-512 BF16. The input is rounded once, where it is computed, and only that copy is kept.
#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>
#include <vector>

#include "executor/engine/ops/onednn.h"
#include "executor/engine/strided/ops/layer.h"
#include "executor/engine/strided/ops/ops.h"

namespace podring::strided {
namespace {

using Description = dnnl::memory::desc;
using Format = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;
using tuned::Cpu;

// A primitive with a scratchpad of its own, for one thread at a time.
class Primitive {
 public:
  struct Argument {
    int role;
    const void* data;
  };

  explicit Primitive(const dnnl::primitive_desc_base& description)
      : description_(description), primitive_(description.get()) {
    arguments_[DNNL_ARG_SCRATCHPAD] = {description.scratchpad_desc(), Cpu()};
  }

  void Run(std::initializer_list<Argument> arguments) {
    for (const auto [role, data] : arguments) {
      if (data == nullptr) continue;
      dnnl::memory& memory = arguments_[role];
      if (!memory) memory = {description_.query_md(dnnl::query::exec_arg_md, role), Cpu(), nullptr};
      memory.set_data_handle(const_cast<void*>(data));  // oneDNN has no read-only memory type.
    }
    primitive_.execute(stream_, arguments_);
  }

 private:
  dnnl::primitive_desc_base description_;
  dnnl::primitive primitive_;
  dnnl::stream stream_{Cpu()};
  std::unordered_map<int, dnnl::memory> arguments_;
};

class Rounding final : public Op {
 public:
  Rounding(const View& x, const View& rounded) : Op({{rounded, Operand::kOutput}, {Detached(x)}}) {}

  std::string name() const override { return "rounding"; }
  bool NeedsValues(int /*operand*/) const override { return false; }

  void Forward(const Frame& frame) override {
    frame.kernels.round_to_bf16(frame.Values(operands[1]),
                                frame.samples.size() * view(1).SampleSize(),
                                reinterpret_cast<uint16_t*>(frame.Values(operands[0])));
  }
  void Backward(const Frame& /*frame*/) override {}
};

class Bf16Linear final : public Layer {
 public:
  Bf16Linear(const View& x, const View& rounded, const View& weight, const View& bias,
             const View& y)
      : Layer(x, weight, bias, y), rows_(x.SampleSize() / in_) {
    // Its float32 values are not read, so they need not outlive the stage that computes them.
    operands[kX].role = Operand::kGradientOnly;
    operands.push_back({rounded});
  }

  std::string name() const override { return "bf16 linear"; }
  int64_t least_samples() const override { return CeilDiv(256, rows_); }
  bool NeedsValues(int operand) const override {
    return operand == kRounded ? HasGradient(kWeight) : operand == kWeight && HasGradient(kX);
  }

  Needs Bind(const Machine& machine, int64_t most_samples) override {
    products_.resize(machine.context.workers.parts());
    size_t bytes = 0;
    for (const Product product : {kForward, kInputGradient}) {
      const Description stored = Stored(product == kForward);
      packed_[product] = {stored.get_dims(), Type::bf16, Format::any};
      packed_[product] = Describe(product, most_samples * rows_).weights_desc();
      packers_.emplace_back(dnnl::reorder::primitive_desc(Cpu(), stored, Cpu(), packed_[product],
                                                          tuned::Attributes()));
      bytes = std::max(bytes, packed_[product].get_size());
    }
    return {.prepared_floats = CeilDiv(static_cast<int64_t>(bytes), sizeof(float)),
            .scratch_floats = CeilDiv(most_samples * rows_ * out_, 2)};
  }

  void Prepare(const Frame& frame, bool backward) override {
    if (frame.part > 0 || (backward && !HasGradient(kX))) return;
    packers_[backward ? kInputGradient : kForward].Run(
        {{DNNL_ARG_FROM, frame.Values(operands[kWeight])}, {DNNL_ARG_TO, frame.prepared}});
  }

  void Forward(const Frame& frame) override {
    Multiply(frame, kForward, frame.Values(operands[kRounded]), frame.prepared,
             frame.Values(operands[kY]));
  }

  void Backward(const Frame& frame) override {
    const int64_t rows = frame.samples.size() * rows_;
    float* dy = frame.Gradient(operands[kY]);
    AddBiasGradient(frame, {dy, out_, 1}, rows);
    frame.kernels.round_to_bf16(dy, rows * out_, reinterpret_cast<uint16_t*>(frame.scratch));
    if (HasGradient(kX)) {
      Multiply(frame, kInputGradient, frame.scratch, frame.prepared, frame.Gradient(operands[kX]));
    }
    if (!HasGradient(kWeight)) return;
    const float* x = frame.Values(operands[kRounded]);
    Multiply(frame, kWeightGradient, by_output() ? frame.scratch : x,
             by_output() ? x : frame.scratch, frame.Gradient(operands[kWeight]));
  }

 private:
  enum { kRounded = kBias + 1 };
  enum Product { kForward, kInputGradient, kWeightGradient };

  bool by_output() const { return view(kWeight).stride(-1) == 1; }

  // The weights as [out][in], or `turned` as [in][out].
  Description Stored(bool turned) const {
    return {turned ? dnnl::memory::dims{in_, out_} : dnnl::memory::dims{out_, in_}, Type::f32,
            by_output() == turned ? Format::ba : Format::ab};
  }

  dnnl::matmul::primitive_desc Describe(Product product, int64_t rows) const {
    dnnl::primitive_attr attributes = tuned::Attributes();
    if (product == kWeightGradient || (product == kInputGradient && operands[kX].accumulate)) {
      dnnl::post_ops sum;
      sum.append_sum();
      attributes.set_post_ops(sum);
    }
    if (product == kWeightGradient) {
      const int64_t m = by_output() ? out_ : in_;
      const int64_t n = by_output() ? in_ : out_;
      return {Cpu(), Description({m, rows}, Type::bf16, Format::ba),
              Description({rows, n}, Type::bf16, Format::ab),
              Description({m, n}, Type::f32, Format::ab), attributes};
    }
    const int64_t k = product == kForward ? in_ : out_;
    const int64_t n = product == kForward ? out_ : in_;
    const bool biased = product == kForward && view(kBias).present();
    return {Cpu(),
            Description({rows, k}, Type::bf16, Format::ab),
            packed_[product],
            biased ? Description({1, n}, Type::f32, Format::ab) : Description(),
            Description({rows, n}, Type::f32, Format::ab),
            attributes};
  }

  // A primitive is for one number of rows, so a short batch makes further ones.
  void Multiply(const Frame& frame, Product product, const float* a, const float* b, float* c) {
    auto& made = products_[frame.part][product];
    const int64_t rows = frame.samples.size() * rows_;
    if (!made.contains(rows)) made.emplace(rows, Primitive(Describe(product, rows)));
    made.at(rows).Run(
        {{DNNL_ARG_SRC, a},
         {DNNL_ARG_WEIGHTS, b},
         {DNNL_ARG_BIAS, product == kForward ? frame.Values(operands[kBias]) : nullptr},
         {DNNL_ARG_DST, c}});
  }

  int64_t rows_;                       // Of a sample.
  std::array<Description, 2> packed_;  // Of the weights, by product.
  std::vector<Primitive> packers_;     // Likewise.
  std::vector<std::array<std::map<int64_t, Primitive>, 3>> products_;  // By part, product and rows.
};

}  // namespace

OpPointer MakeRounding(const View& x, const View& rounded) {
  return std::make_unique<Rounding>(x, rounded);
}

OpPointer MakeBf16Linear(const View& x, const View& rounded, const View& weight, const View& bias,
                         const View& y) {
  return std::make_unique<Bf16Linear>(x, rounded, weight, bias, y);
}

}  // namespace podring::strided
