// A convolution or linear layer whose factors are rounded to bf16 and whose sums are float32, by
// oneDNN, which uses AMX or AVX-512 BF16. On a CPU with neither, the same rounded factors go
// through its float32 primitives.

#include <algorithm>
#include <dnnl.hpp>
#include <optional>
#include <unordered_map>
#include <vector>

#include "common/bf16.h"
#include "executor/engine/isa.h"
#include "executor/engine/ops/conv/geometry.h"
#include "executor/engine/ops/onednn.h"
#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {
namespace {

using Description = dnnl::memory::desc;
using Format = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

// A linear layer is a convolution of one pixel.
std::optional<ConvShape> AsConvolution(const CallView& call) {
  if (!IsLinearLayer(call)) return ConvShape::Of(call);
  return ConvShape{
      .input = ShapeOfDims(call.input()), .output = ShapeOfDims(call.output()), .places = {0}};
}

// One part's blocks of the batch.
class BlocksInBf16 {
 public:
  BlocksInBf16(const ConvShape& conv, int64_t samples, const StageContext& context, bool has_bias,
               bool trains)
      : arena_(context.arena), factor_type_(MultipliesBf16() ? Type::bf16 : Type::f32) {
    const auto dims = [&](const Shape& shape) {
      return dnnl::memory::dims{samples, shape.channels, shape.height, shape.width};
    };
    const dnnl::memory::dims x = dims(conv.input);
    const dnnl::memory::dims y = dims(conv.output);
    const dnnl::memory::dims w = {conv.output.channels, conv.input.channels, conv.size, conv.size};
    const dnnl::memory::dims stride(2, conv.stride);
    const dnnl::memory::dims padding(2, conv.padding);
    const int lanes = context.layout().lanes;
    const Format in_lanes = lanes == 16  ? Format::Abcd16a
                            : lanes == 8 ? Format::Abcd8a
                                         : Format::Abcd4a;
    const Description our_x(x, Type::f32, in_lanes);
    const Description our_y(y, Type::f32, in_lanes);
    const Description our_w(w, Type::f32, Format::oihw);
    const Description x_factor(x, factor_type_, Format::nhwc);
    const Description y_factor(y, factor_type_, Format::nhwc);
    const Description w_factor(w, factor_type_, Format::any);
    const Description bias = has_bias ? Description({w[0]}, Type::f32, Format::x) : Description();
    constexpr auto kDirect = dnnl::algorithm::convolution_direct;

    const dnnl::convolution_forward::primitive_desc forward(
        Cpu(), dnnl::prop_kind::forward_training, kDirect, x_factor, w_factor, bias,
        {y, Type::f32, Format::nhwc}, stride, padding, padding, Attributes());
    x_ = Entering(our_x, x_factor);
    forward_weights_ = Entering(our_w, forward.weights_desc());
    y_ = Leaving(forward.dst_desc(), our_y, /*accumulate=*/false);
    bias_ = {bias, Cpu(), nullptr};
    forward_ = Bind(forward, {{DNNL_ARG_SRC, x_.theirs},
                              {DNNL_ARG_WEIGHTS, forward_weights_.theirs},
                              {DNNL_ARG_BIAS, bias_},
                              {DNNL_ARG_DST, y_.theirs}});
    if (context.output().gradient == nullptr) return;

    dy_ = Entering(our_y, y_factor);
    if (trains) {
      const dnnl::convolution_backward_weights::primitive_desc product(
          Cpu(), kDirect, x_factor, {w, Type::f32, Format::any}, y_factor, stride, padding, padding,
          forward, Attributes());
      dw_ = Leaving(product.diff_weights_desc(), our_w, /*accumulate=*/false);
      weight_gradient_ = Bind(product, {{DNNL_ARG_SRC, x_.theirs},
                                        {DNNL_ARG_DIFF_DST, dy_.theirs},
                                        {DNNL_ARG_DIFF_WEIGHTS, dw_.theirs}});
    }
    if (const Tensor& input = context.inputs.front(); input.gradient != nullptr) {
      const dnnl::convolution_backward_data::primitive_desc product(
          Cpu(), kDirect, {x, Type::f32, Format::nhwc}, w_factor, y_factor, stride, padding,
          padding, forward, Attributes());
      backward_weights_ = Entering(our_w, product.weights_desc());
      dx_ = Leaving(product.diff_src_desc(), our_x, input.accumulate);
      input_gradient_ = Bind(product, {{DNNL_ARG_DIFF_DST, dy_.theirs},
                                       {DNNL_ARG_WEIGHTS, backward_weights_.theirs},
                                       {DNNL_ARG_DIFF_SRC, dx_.theirs}});
    }
  }

  void Forward(const float* x, const float* weights, const float* bias, float* y) {
    Convert(x_, x);
    Convert(forward_weights_, weights);
    if (bias != nullptr) bias_.set_data_handle(const_cast<float*>(bias));
    Run(forward_);
    Convert(y_, y);
  }

  // Uses the input of the last Forward. A gradient that is not wanted is null.
  void Backward(const float* dy, const float* weights, float* dw, float* dx) {
    Convert(dy_, dy);
    if (dw != nullptr) {
      Run(weight_gradient_);
      Convert(dw_, dw);
    }
    if (dx == nullptr) return;
    Convert(backward_weights_, weights);
    Run(input_gradient_);
    Convert(dx_, dx);
  }

 private:
  struct Call {
    dnnl::primitive primitive;
    std::unordered_map<int, dnnl::memory> arguments;
  };
  // A tensor in podring's layout and in a primitive's, and the call that makes one of the other.
  struct Conversion {
    dnnl::memory ours;
    dnnl::memory theirs;
    Call call;
    std::span<float> to_round;  // `theirs`, if the call leaves that undone.
  };

  dnnl::memory Allocate(const Description& description) {
    const auto bytes = static_cast<int64_t>(description.get_size());
    return {description, Cpu(), arena_.Allocate<std::byte>(bytes).data()};
  }

  Call Bind(const dnnl::primitive_desc_base& description,
            std::unordered_map<int, dnnl::memory> arguments) {
    arguments[DNNL_ARG_SCRATCHPAD] = Allocate(description.scratchpad_desc());
    return {.primitive = dnnl::primitive(description.get()), .arguments = std::move(arguments)};
  }

  Call Reorder(const dnnl::memory& from, const dnnl::memory& to, bool accumulate) {
    dnnl::primitive_attr attributes = Attributes();
    dnnl::post_ops sum;
    if (accumulate) sum.append_sum();
    attributes.set_post_ops(sum);
    return Bind(dnnl::reorder::primitive_desc(from, to, attributes),
                {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
  }

  Conversion Entering(const Description& ours, const Description& theirs) {
    Conversion conversion = {.ours = {ours, Cpu(), nullptr}, .theirs = Allocate(theirs)};
    conversion.call = Reorder(conversion.ours, conversion.theirs, /*accumulate=*/false);
    if (factor_type_ == Type::f32) {
      conversion.to_round = {static_cast<float*>(conversion.theirs.get_data_handle()),
                             theirs.get_size() / sizeof(float)};
    }
    return conversion;
  }

  Conversion Leaving(const Description& theirs, const Description& ours, bool accumulate) {
    Conversion conversion = {.ours = {ours, Cpu(), nullptr}, .theirs = Allocate(theirs)};
    conversion.call = Reorder(conversion.theirs, conversion.ours, accumulate);
    return conversion;
  }

  void Run(const Call& call) { call.primitive.execute(stream_, call.arguments); }

  void Convert(Conversion& conversion, const float* ours) {
    // oneDNN has no read-only memory type.
    conversion.ours.set_data_handle(const_cast<float*>(ours));
    Run(conversion.call);
    for (float& x : conversion.to_round) x = RoundToBf16(x);
  }

  Arena& arena_;
  Type factor_type_;
  dnnl::stream stream_{Cpu()};
  Conversion x_;
  Conversion y_;
  Conversion forward_weights_;
  Conversion backward_weights_;
  Conversion dx_;
  Conversion dy_;
  Conversion dw_;
  dnnl::memory bias_;
  Call forward_;
  Call weight_gradient_;
  Call input_gradient_;
};

class Bf16Product final : public TunedStage {
 public:
  Bf16Product(const StageContext& context, const ConvShape& conv)
      : TunedStage(context), weight_(context, "weight"), bias_(context, "bias") {
    for (int part = 0; part < std::min(workers_.parts(), layout_.blocks); ++part) {
      const Range blocks = Range{.end = layout_.blocks}.Part(part, workers_.parts());
      parts_.emplace_back(conv, blocks.size() * layout_.lanes, context, bias_.present(),
                          weight_.trained());
    }
  }

  std::string kernel() const override {
    return MultipliesBf16() ? "oneDNN, bf16" : "oneDNN, imitated bf16";
  }
  // The first part writes the weights' gradient in its place, and the others here.
  int64_t scratch_floats() const override { return (std::ssize(parts_) - 1) * weight_floats(); }

  void Forward(const Pass& pass) override {
    Share(layout_.blocks, [&](int part, Range blocks) {
      parts_[part].Forward(input_.values() + Plane(input_, blocks.begin), weight_.Values(pass),
                           bias_.Values(pass), output_.values() + Plane(output_, blocks.begin));
    });
  }

  void Backward(const Pass& pass) override {
    BiasGradient(bias_, pass);
    float* gradient = weight_.Gradient(pass);
    const auto gradient_of = [&](int64_t part) {
      return part == 0 || gradient == nullptr ? gradient
                                              : pass.scratch + (part - 1) * weight_floats();
    };
    Share(layout_.blocks, [&](int part, Range blocks) {
      parts_[part].Backward(output_.gradient + Plane(output_, blocks.begin), weight_.Values(pass),
                            gradient_of(part), GradientSink(input_, blocks.begin).data);
    });
    if (gradient == nullptr) return;
    // The sums reach into the padding, which counts towards the gradient's norm.
    for (int64_t part = 1; part < std::ssize(parts_); ++part) {
      std::fill(gradient_of(part) + weight_.range().size(), gradient_of(part + 1), 0.0F);
    }
    Share(weight_floats() / layout_.lanes, [&](int /*part*/, Range vectors) {
      const int64_t first = vectors.begin * layout_.lanes;
      for (int64_t part = 1; part < std::ssize(parts_); ++part) {
        kernels_.copy(gradient_of(part) + first, vectors.size(),
                      {.data = gradient + first, .accumulate = true});
      }
    });
  }

 private:
  int64_t weight_floats() const { return RoundUp(weight_.range().size(), kStateAlignment); }

  StageVariable weight_;
  StageVariable bias_;
  std::vector<BlocksInBf16> parts_;
};

}  // namespace

// Each value and weight is converted in every step, so each must take part in enough products.
std::optional<Match> MatchBf16Product(const CallView& call) {
  constexpr int64_t kFewestChannels = 32;  // That fill a row of an AMX tile.
  constexpr int64_t kFewestUses = 128;
  const std::optional<ConvShape> conv = call.target().bf16 ? AsConvolution(call) : std::nullopt;
  if (!conv || conv->transposed || conv->depthwise || conv->groups > 1) return std::nullopt;
  const int64_t channels = std::min(conv->input.channels, conv->output.channels);
  const bool pays = conv->padding < conv->size && channels >= kFewestChannels &&
                    channels * conv->window() >= kFewestUses &&
                    conv->output.plane() * call.target().lanes.capacity() >= kFewestUses;
  if (!pays) return std::nullopt;
  return Match{.make = Making<Bf16Product>(*conv), .heavy = true};
}

}  // namespace podring::tuned
