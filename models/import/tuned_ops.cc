#include "models/import/tuned_ops.h"

#include <absl/strings/strip.h>

#include <algorithm>
#include <initializer_list>
#include <set>
#include <string_view>

#include "models/graph/program.h"
#include "models/graph/shapes.h"

namespace podring {
namespace {

using proto::Node;
using Dims = std::vector<int64_t>;

class Matcher {
 public:
  Matcher(const proto::Call& call, const TunedOpContext& context, int input)
      : call_(call),
        context_(context),
        name_(absl::StripSuffix(BaseName(call), "_")),
        input_(context.batches.at(input)),
        output_(context.batches.at(call.results(0).id())) {
    node_.set_name(call.module().empty() ? name_ : call.module());
    node_.add_inputs(input);
  }

  std::optional<TunedOp> Match() && {
    if (KeepsValues() || Conv() || TransposedConv() || Linear() || BatchNorm() || GroupNorm() ||
        Concat() || MaxPool() || GlobalAveragePool() || AveragePool() || Dropout() || Add() ||
        ScaleChannels() || Activation()) {
      return TunedOp{.node = std::move(node_)};
    }
    return std::nullopt;
  }

 private:
  bool Is(std::initializer_list<std::string_view> names) const {
    return std::ranges::find(names, name_) != names.end();
  }

  const proto::Argument& Arg(std::string_view name) const { return ArgumentOf(call_, name); }

  std::optional<double> Number(std::string_view name) const {
    const proto::Argument& number = Arg(name);
    if (number.has_real()) return number.real();
    if (!number.has_integer() || number.integer().per_sample() != 0) return std::nullopt;
    return number.integer().fixed();
  }

  // A setting that is the same along both axes, or -1.
  int Square(std::string_view name, int if_empty = -1) const {
    const auto& items = Arg(name).list().items();
    if (items.empty()) return if_empty;
    const int64_t first = items[0].integer().fixed();
    const bool same = std::ranges::all_of(items, [&](const proto::Argument& item) {
      return item.has_integer() && item.integer().fixed() == first &&
             item.integer().per_sample() == 0;
    });
    return same && first <= kMaxWindow ? static_cast<int>(first) : -1;
  }

  const proto::Variable* Exclusive(std::string_view name) const {
    const auto found = context_.exclusive.find(Arg(name).variable());
    return found == context_.exclusive.end() ? nullptr : found->second;
  }

  bool TakeWeightAndBias(int weight_rank) {
    const bool has_bias = Arg("bias").kind_case() != proto::Argument::KIND_NOT_SET;
    const proto::Variable* weight = Exclusive("weight");
    const proto::Variable* bias = Exclusive("bias");
    if (weight == nullptr || weight->dims_size() != weight_rank || output_.empty()) return false;
    if (has_bias && (bias == nullptr || !std::ranges::equal(bias->dims(), Dims{output_[0]}))) {
      return false;
    }
    node_.add_variables(weight->name());
    node_.add_variables(Arg("bias").variable());
    return true;
  }

  static bool SetWindow(proto::Window& window, int64_t size, int stride, int padding) {
    window.set_size(static_cast<int>(size));
    window.set_stride(stride);
    window.set_padding(padding);
    return size >= 1 && size <= kMaxWindow && stride >= 1 && padding >= 0;
  }

  bool KeepsValues() const {
    if (Is({"dropout", "feature_dropout"})) return !Arg("train").flag() || Number("p") == 0;
    if (Is({"adaptive_avg_pool2d"})) return input_ == output_;
    return Is({"reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as",
               "contiguous", "clone", "alias", "to"});
  }

  bool Conv() {
    if (!Is({"conv2d", "convolution", "_convolution"}) || input_.size() != 3 ||
        Arg("transposed").flag() || Square("dilation") != 1 || !TakeWeightAndBias(4)) {
      return false;
    }
    const auto& weight = Exclusive("weight")->dims();
    const int64_t size = weight[2];
    int padding = Square("padding");
    if (Arg("padding").text() == "valid") padding = 0;
    if (Arg("padding").text() == "same" && size % 2 == 1) padding = static_cast<int>(size / 2);
    Node::Conv& conv = *node_.mutable_conv();
    conv.set_out_channels(static_cast<int>(output_[0]));
    const auto groups = static_cast<int>(Number("groups").value_or(-1));
    conv.set_depthwise(groups > 1 && weight[1] == 1 && input_[0] == output_[0] &&
                       size <= kMaxDepthwiseWindow);
    if (groups > 1 && !conv.depthwise()) conv.set_groups(groups);
    return SetWindow(*conv.mutable_window(), size, Square("stride"), padding) &&
           weight[3] == size && groups >= 1;
  }

  bool TransposedConv() {
    const bool transposed = Is({"conv_transpose2d"}) ||
                            (Is({"convolution", "_convolution"}) && Arg("transposed").flag());
    if (!transposed || input_.size() != 3 || Square("dilation") != 1 || Number("groups") != 1 ||
        !TakeWeightAndBias(4)) {
      return false;
    }
    const auto& weight = Exclusive("weight")->dims();
    Node::TransposedConv& conv = *node_.mutable_transposed_conv();
    conv.set_out_channels(static_cast<int>(output_[0]));
    conv.set_output_padding(Square("output_padding"));
    return SetWindow(*conv.mutable_window(), weight[2], Square("stride"), Square("padding")) &&
           weight[3] == weight[2] && conv.output_padding() >= 0;
  }

  bool Linear() {
    if (!Is({"linear"}) || input_.size() != 1 || !TakeWeightAndBias(2)) return false;
    node_.mutable_linear()->set_out_features(static_cast<int>(output_[0]));
    return true;
  }

  bool BatchNorm() {
    if (!Is({"batch_norm"}) || input_.size() > 3 ||
        (Arg("training").flag() && !context_.training)) {
      return false;
    }
    for (const char* role : {"weight", "bias", "running_mean", "running_var"}) {
      if (Exclusive(role) == nullptr) return false;
      node_.add_variables(Arg(role).variable());
    }
    Node::BatchNorm& norm = *node_.mutable_batch_norm();
    norm.set_epsilon(Number("eps").value_or(0));
    norm.set_momentum(Number("momentum").value_or(0));
    norm.set_frozen(context_.training && !Arg("training").flag());
    return Number("eps") && Number("momentum");
  }

  bool GroupNorm() {
    // Without epsilon, a lane that holds no sample would divide by zero.
    if (!Is({"group_norm"}) || input_.size() > 3 || Number("eps").value_or(0) < 1e-20 ||
        Exclusive("bias") == nullptr || !TakeWeightAndBias(1)) {
      return false;
    }
    node_.mutable_group_norm()->set_groups(static_cast<int>(Number("num_groups").value_or(0)));
    node_.mutable_group_norm()->set_epsilon(*Number("eps"));
    return Number("num_groups").has_value();
  }

  bool Concat() {
    if (!Is({"cat", "concat", "concatenate"}) || output_.size() > 3 ||
        (Number("dim") != 1 && Number("dim") != -std::ssize(output_))) {
      return false;
    }
    node_.clear_inputs();
    node_.mutable_concat();
    return std::ranges::all_of(Arg("tensors").list().items(), [&](const proto::Argument& part) {
      node_.add_inputs(part.value());
      return part.has_value() && context_.batches.contains(part.value());
    });
  }

  bool TakePooling(proto::Window& window) const {
    const int size = Square("kernel_size");
    // Rounding the output's size up often changes nothing.
    return input_.size() == 3 &&
           SetWindow(window, size, Square("stride", size), Square("padding")) &&
           output_[1] == WindowPlaces(window, static_cast<int>(input_[1])) &&
           output_[2] == WindowPlaces(window, static_cast<int>(input_[2]));
  }

  bool MaxPool() {
    return Is({"max_pool2d"}) && Square("dilation") == 1 &&
           TakePooling(*node_.mutable_max_pool()->mutable_window());
  }

  bool AveragePool() {
    if (!Is({"avg_pool2d"}) || Number("divisor_override")) return false;
    node_.mutable_average_pool()->set_counts_padding(Arg("count_include_pad").flag());
    return TakePooling(*node_.mutable_average_pool()->mutable_window());
  }

  bool GlobalAveragePool() {
    if (input_.size() != 3 || CountOf(output_) != input_[0]) return false;
    std::set<int64_t> axes;
    for (const proto::Argument& axis : Arg("dim").list().items()) {
      axes.insert((axis.integer().fixed() + 4) % 4);
    }
    const bool whole_window = Square("kernel_size") == input_[1] && input_[1] == input_[2] &&
                              Square("padding") == 0 && !Number("divisor_override");
    if (!Is({"adaptive_avg_pool2d"}) && !(Is({"mean"}) && axes == std::set<int64_t>{2, 3}) &&
        !(Is({"avg_pool2d"}) && whole_window)) {
      return false;
    }
    node_.mutable_global_average_pool();
    return true;
  }

  bool Dropout() {
    if (!Is({"dropout"}) || !context_.training || Number("p").value_or(1) >= 1) return false;
    node_.mutable_dropout()->set_probability(*Number("p"));
    return true;
  }

  const Dims* Other() const {
    const auto found = context_.batches.find(Arg("other").has_value() ? Arg("other").value() : -1);
    return found == context_.batches.end() ? nullptr : &found->second;
  }

  bool Add() {
    if (!Is({"add"}) || Other() == nullptr || *Other() != input_ || Number("alpha") != 1)
      return false;
    node_.add_inputs(Arg("other").value());
    node_.mutable_add();
    return true;
  }

  bool ScaleChannels() {
    if (!Is({"mul"}) || Other() == nullptr || output_.size() != 3) return false;
    const Dims factors = {output_[0], 1, 1};
    node_.add_inputs(Arg("other").value());
    node_.mutable_scale_channels();
    if (input_ == output_ && *Other() == factors) return true;
    node_.mutable_inputs()->SwapElements(0, 1);
    return input_ == factors && *Other() == output_;
  }

  bool Activation() {
    using Kind = Node::Activation;
    const auto take = [&](Kind::Kind kind, std::optional<double> low = 0,
                          std::optional<double> high = 0) {
      node_.mutable_activation()->set_kind(kind);
      node_.mutable_activation()->set_low(low.value_or(0));
      node_.mutable_activation()->set_high(high.value_or(0));
      return low && high;
    };
    if (Is({"relu6"})) return take(Kind::CLAMP, 0, 6);
    if (Is({"hardtanh"})) return take(Kind::CLAMP, Number("min_val"), Number("max_val"));
    if (Is({"leaky_relu"})) return take(Kind::LEAKY_RELU, Number("negative_slope"));
    if (Is({"hardsigmoid"})) return take(Kind::HARDSIGMOID);
    if (Is({"hardswish"})) return take(Kind::HARDSWISH);
    if (Is({"sigmoid"})) return take(Kind::SIGMOID);
    if (Is({"silu"})) return take(Kind::SILU);
    if (Is({"tanh"})) return take(Kind::TANH);
    if (Is({"gelu"})) {
      return take(Arg("approximate").text() == "tanh" ? Kind::TANH_GELU : Kind::GELU);
    }
    node_.mutable_relu();
    return Is({"relu"});
  }

  const proto::Call& call_;
  const TunedOpContext& context_;
  std::string_view name_;
  const Dims& input_;
  const Dims& output_;
  Node node_;
};

}  // namespace

std::optional<TunedOp> MatchTunedOp(const proto::Call& call, const TunedOpContext& context) {
  if (!call.op().starts_with("aten::") || call.no_grad() || call.results_size() != 1 ||
      call.arguments().empty() || !context.batches.contains(call.results(0).id())) {
    return std::nullopt;
  }
  const auto& listed = call.arguments(0).list().items();
  const proto::Argument& first = listed.empty() ? call.arguments(0) : listed[0];
  if (!first.has_value() || !context.batches.contains(first.value())) return std::nullopt;
  return Matcher(call, context, first.value()).Match();
}

}  // namespace podring
