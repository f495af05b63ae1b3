#include <ATen/ops/avg_pool2d.h>
#include <ATen/ops/batch_norm.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/conv_transpose2d.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/group_norm.h>
#include <ATen/ops/hardsigmoid.h>
#include <ATen/ops/hardswish.h>
#include <ATen/ops/hardtanh.h>
#include <ATen/ops/leaky_relu.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/max_pool2d.h>
#include <ATen/ops/silu.h>

#include <optional>
#include <ranges>
#include <stdexcept>

#include "executor/engine/dropout_mask.h"
#include "executor/engine/torch/parts.h"
#include "models/graph/shapes.h"

namespace podring::libtorch {
namespace {

using proto::Node;
using Role = Variable::Role;

at::Tensor Slice(const float* batch, const Shape& shape, Range samples) {
  return View(batch + samples.begin * shape.size(),
              {samples.size(), shape.channels, shape.height, shape.width});
}

at::Tensor Activate(const Node::Activation& activation, const at::Tensor& x) {
  switch (activation.kind()) {
    case Node::Activation::CLAMP:
      return at::hardtanh(x, activation.low(), activation.high());
    case Node::Activation::LEAKY_RELU:
      return at::leaky_relu(x, activation.low());
    case Node::Activation::HARDSIGMOID:
      return at::hardsigmoid(x);
    case Node::Activation::HARDSWISH:
      return at::hardswish(x);
    case Node::Activation::SIGMOID:
      return x.sigmoid();
    case Node::Activation::TANH:
      return x.tanh();
    case Node::Activation::GELU:
      return at::gelu(x);
    case Node::Activation::TANH_GELU:
      return at::gelu(x, "tanh");
    default:
      return at::silu(x);
  }
}

// One node through ATen and autograd.
//
// ATen runs on one thread, since its sums depend on its thread count. Cores get a fixed slice of
// the batch each instead, and the slices' parameter gradients are added in order.
class AtenStage final : public Stage {
 public:
  explicit AtenStage(const StageContext& context)
      : model_(context.model),
        index_(context.first_node()),
        node_(model_.node(index_)),
        inputs_(context.inputs),
        output_(context.output),
        workers_(context.workers),
        // Batch norm is the one operation in which a sample's result depends on the others.
        tapes_(node_.has_batch_norm() ? 1 : workers_.parts()) {
    for (const Role role : {Role::kWeight, Role::kBias}) {
      if (const Variable* parameter = model_.Find(index_, role)) parameters_.push_back(parameter);
    }
  }

  std::string kernel() const override { return "LibTorch"; }

  void Forward(const Pass& pass) override {
    ForEachSlice(pass, [&](Tape& tape, Range samples) {
      tape = {};
      for (const Tensor& input : inputs_) {
        const bool wanted = pass.training() && input.gradient != nullptr;
        tape.inputs.push_back(Slice(input.values, input.shape, samples).requires_grad_(wanted));
      }
      for (const Variable* parameter : parameters_) {
        const bool wanted = pass.training() && parameter->trained();
        tape.parameters.push_back(Of(pass.state, *parameter).requires_grad_(wanted));
      }
      const at::Tensor target = Slice(output_.values, output_.shape, samples);
      tape.output = Apply(pass, tape, samples).reshape(target.sizes());
      target.copy_(tape.output.detach());
    });
  }

  void Backward(const Pass& pass) override {
    ForEachSlice(pass, [&](Tape& tape, Range samples) { Differentiate(tape, samples); });
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (!parameters_[i]->trained()) continue;
      const at::Tensor sum = Of(pass.update, *parameters_[i]).zero_();
      for (const Tape& tape : tapes_) {
        if (!tape.parameter_gradients.empty()) sum.add_(tape.parameter_gradients[i]);
      }
    }
    for (Tape& tape : tapes_) tape = {};
  }

 private:
  // What autograd keeps of one slice between forward and backward.
  struct Tape {
    std::vector<at::Tensor> inputs;
    std::vector<at::Tensor> parameters;
    at::Tensor output;
    std::vector<at::Tensor> parameter_gradients;
  };

  static at::Tensor Of(const float* state, const Variable& variable) {
    return View(state + variable.range.begin, variable.dims);
  }

  void ForEachSlice(const Pass& pass, absl::FunctionRef<void(Tape&, Range)> work) {
    workers_.Run([&](int part) {
      if (part >= std::ssize(tapes_)) return;
      const Range samples = Range{.end = pass.samples()}.Part(part, std::ssize(tapes_));
      if (!samples.empty()) work(tapes_[part], samples);
    });
  }

  at::Tensor Apply(const Pass& pass, const Tape& tape, Range samples) const {
    const at::Tensor& x = tape.inputs.front();
    std::optional<at::Tensor> bias;
    if (tape.parameters.size() > 1) bias = tape.parameters[1];
    switch (node_.op_case()) {
      case Node::kConv: {
        const proto::Window& window = node_.conv().window();
        return at::conv2d(x, tape.parameters[0], bias, window.stride(), window.padding(),
                          /*dilation=*/1, GroupsOf(node_.conv()));
      }
      case Node::kTransposedConv: {
        const proto::Window& window = node_.transposed_conv().window();
        return at::conv_transpose2d(x, tape.parameters[0], bias, window.stride(), window.padding(),
                                    node_.transposed_conv().output_padding());
      }
      case Node::kGroupNorm:
        return at::group_norm(x, node_.group_norm().groups(), tape.parameters[0], bias,
                              node_.group_norm().epsilon());
      case Node::kConcat:
        return at::cat(tape.inputs, 1);
      case Node::kLinear:
        return at::linear(x.flatten(1), tape.parameters[0], bias);
      case Node::kBatchNorm:
        return Normalize(pass, tape);
      case Node::kRelu:
        return x.relu();
      case Node::kMaxPool: {
        const proto::Window& window = node_.max_pool().window();
        return at::max_pool2d(x, window.size(), window.stride(), window.padding());
      }
      case Node::kAveragePool: {
        const proto::Window& window = node_.average_pool().window();
        return at::avg_pool2d(x, window.size(), window.stride(), window.padding(),
                              /*ceil_mode=*/false, node_.average_pool().counts_padding());
      }
      case Node::kGlobalAveragePool:
        return x.mean({2, 3});
      case Node::kAdd:
        return x.add(tape.inputs[1]);
      case Node::kDropout:
        return pass.training() ? x.mul(DropoutMask(pass, x, samples)) : x;
      case Node::kActivation:
        return Activate(node_.activation(), x);
      case Node::kScaleChannels:
        return x.mul(tape.inputs[1]);
      case Node::kReshape:
        return x.clone();
      case Node::kProgram:
      case Node::kNextOutput:
      case Node::OP_NOT_SET:
        break;
    }
    throw std::logic_error("a checked model has a node without an operation");
  }

  at::Tensor Normalize(const Pass& pass, const Tape& tape) const {
    const at::Tensor& x = tape.inputs.front();
    const bool measuring = pass.training() && !node_.batch_norm().frozen();
    const auto running = [&](Role role) -> std::optional<at::Tensor> {
      const Variable& buffer = *model_.Find(index_, role);
      if (!measuring) return Of(pass.state, buffer);
      const at::Tensor next = Of(pass.update, buffer).copy_(Of(pass.state, buffer));
      // One value has no variance, so it leaves the running statistics as they are.
      return x.numel() > x.size(1) ? std::optional(next) : std::nullopt;
    };
    return at::batch_norm(x, tape.parameters[0], tape.parameters[1], running(Role::kRunningMean),
                          running(Role::kRunningVariance), measuring, node_.batch_norm().momentum(),
                          node_.batch_norm().epsilon(),
                          /*cudnn_enabled=*/false);
  }

  at::Tensor DropoutMask(const Pass& pass, const at::Tensor& x, Range samples) const {
    at::Tensor mask = x.new_empty(x.sizes());
    const int64_t size = output_.shape.size();
    for (int64_t i = 0; i < samples.size(); ++i) {
      FillDropoutMask(pass.dropout.Child(index_).Child(samples.begin + i),
                      node_.dropout().probability(), {.end = size}, 1,
                      mask.data_ptr<float>() + i * size);
    }
    return mask;
  }

  void Differentiate(Tape& tape, Range samples) const {
    std::vector<at::Tensor> leaves = tape.parameters;
    for (const at::Tensor& input : tape.inputs) {
      if (input.requires_grad()) leaves.push_back(input);
    }
    std::vector<at::Tensor> gradients =
        GradientsOf({tape.output}, leaves, {Slice(output_.gradient, output_.shape, samples)});

    for (const Tensor& input : std::views::reverse(inputs_)) {
      if (input.gradient == nullptr) continue;
      const at::Tensor target = Slice(input.gradient, input.shape, samples);
      input.accumulate ? target.add_(gradients.back()) : target.copy_(gradients.back());
      gradients.pop_back();
    }
    tape.parameter_gradients = std::move(gradients);
  }

  const Model& model_;
  int index_;
  const Node& node_;
  std::vector<Tensor> inputs_;
  Tensor output_;
  Workers& workers_;
  std::vector<const Variable*> parameters_;
  std::vector<Tape> tapes_;
};

}  // namespace

std::unique_ptr<Stage> MakeStage(const StageContext& context) {
  return std::make_unique<AtenStage>(context);
}

}  // namespace podring::libtorch
