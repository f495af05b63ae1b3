#include "models/model.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

namespace podring {
namespace {

using proto::Node;
using Role = Variable::Role;

constexpr int kMaxWindow = 255;

absl::Status CheckSize(const Shape& shape) {
  if (std::min({shape.channels, shape.height, shape.width}) < 1) {
    return absl::InvalidArgumentError(absl::StrCat("the shape ", shape, " is empty"));
  }
  if (shape.plane() > kMaxValueFloats || shape.size() > kMaxValueFloats) {
    return absl::InvalidArgumentError(absl::StrCat("the shape ", shape, " is past the limit of ",
                                                   kMaxValueFloats, " values a sample"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Shape> Slide(const proto::Window& window, const Shape& input, int channels) {
  if (window.size() < 1 || window.stride() < 1 || window.padding() < 0 ||
      std::max({window.size(), window.stride(), window.padding()}) > kMaxWindow) {
    return absl::InvalidArgumentError("its window is malformed");
  }
  if (std::min(input.height, input.width) + 2 * window.padding() < window.size()) {
    return absl::InvalidArgumentError(absl::StrCat("its ", window.size(), "x", window.size(),
                                                   " window is larger than its ", input.height, "x",
                                                   input.width, " input"));
  }
  return Shape{.channels = channels,
               .height = WindowPlaces(window, input.height),
               .width = WindowPlaces(window, input.width)};
}

// `values` holds the shapes of the values that exist before `node` runs.
absl::StatusOr<Shape> OutputShape(const Node& node, std::span<const Shape> values) {
  const auto exists = [&](int value) { return value >= 0 && value < std::ssize(values); };
  if (node.inputs_size() != (node.has_add() ? 2 : 1) ||
      !std::ranges::all_of(node.inputs(), exists)) {
    return absl::InvalidArgumentError("its inputs are malformed");
  }
  const Shape& input = values[node.inputs(0)];
  switch (node.op_case()) {
    case Node::kConv:
      return Slide(node.conv().window(), input, node.conv().out_channels());
    case Node::kLinear:
      return Shape{.channels = node.linear().out_features()};
    case Node::kMaxPool:
      if (node.max_pool().window().padding() > node.max_pool().window().size() / 2) {
        return absl::InvalidArgumentError("its padding is more than half of its window");
      }
      return Slide(node.max_pool().window(), input, input.channels);
    case Node::kGlobalAveragePool:
      return Shape{.channels = input.channels};
    case Node::kAdd:
      if (values[node.inputs(1)] != input) {
        return absl::InvalidArgumentError(
            absl::StrCat("it adds ", input, " to ", values[node.inputs(1)]));
      }
      return input;
    case Node::kDropout:
      if (const double p = node.dropout().probability(); p >= 0 && p < 1) return input;
      return absl::InvalidArgumentError("its probability is not in [0, 1)");
    case Node::kBatchNorm:
    case Node::kRelu:
      return input;
    case Node::OP_NOT_SET:
      break;
  }
  return absl::InvalidArgumentError("its operation is unknown");
}

}  // namespace

int WindowPlaces(const proto::Window& window, int extent) {
  return (extent + 2 * window.padding() - window.size()) / window.stride() + 1;
}

absl::StatusOr<Model> Model::Create(proto::Graph graph) {
  Model model(std::move(graph));
  ABSL_RETURN_IF_ERROR(model.InferShapes());
  model.DeclareVariables();
  ABSL_RETURN_IF_ERROR(model.LayOutState());
  return model;
}

const Variable* Model::Find(int node, Role role) const {
  const auto of_node = std::ranges::equal_range(variables_, node, {}, &Variable::node);
  const auto found = std::ranges::find(of_node, role, &Variable::role);
  return found == of_node.end() ? nullptr : &*found;
}

absl::Status Model::InferShapes() {
  shapes_.push_back(Shape::FromProto(graph_.input()));
  ABSL_RETURN_IF_ERROR(CheckSize(shapes_.front()));
  readers_.resize(num_nodes() + 1);
  for (const Node& node : graph_.nodes()) {
    const absl::StatusOr<Shape> output = OutputShape(node, shapes_);
    if (const absl::Status fault = output.ok() ? CheckSize(*output) : output.status();
        !fault.ok()) {
      return absl::InvalidArgumentError(absl::StrCat("layer ", node.name(), ": ", fault.message()));
    }
    shapes_.push_back(*output);
    for (const int value : node.inputs()) ++readers_[value];
  }
  if (num_nodes() == 0 || shapes_.back().plane() != 1) {
    return absl::InvalidArgumentError("the model does not end in one score for each class");
  }
  if (std::ranges::count(readers_, 0) > 1) {
    return absl::InvalidArgumentError("the model has a layer whose output is never used");
  }
  return absl::OkStatus();
}

void Model::DeclareVariables() {
  for (int index = 0; index < num_nodes(); ++index) {
    const Node& op = node(index);
    const Shape& input = shapes_[op.inputs(0)];
    const int64_t outputs = shapes_[index + 1].channels;
    const auto declare = [&](const char* suffix, Role role, std::vector<int64_t> dims) {
      variables_.push_back({.name = absl::StrCat(op.name(), ".", suffix),
                            .node = index,
                            .role = role,
                            .dims = std::move(dims)});
    };
    if (op.has_conv()) {
      const int64_t side = op.conv().window().size();
      declare("weight", Role::kWeight, {outputs, input.channels, side, side});
      if (op.conv().bias()) declare("bias", Role::kBias, {outputs});
    } else if (op.has_linear()) {
      declare("weight", Role::kWeight, {outputs, input.size()});
      if (op.linear().bias()) declare("bias", Role::kBias, {outputs});
    } else if (op.has_batch_norm()) {
      declare("weight", Role::kWeight, {outputs});
      declare("bias", Role::kBias, {outputs});
      declare("running_mean", Role::kRunningMean, {outputs});
      declare("running_var", Role::kRunningVariance, {outputs});
    }
  }
}

absl::Status Model::LayOutState() {
  int64_t end = 0;
  const auto place = [&](Variable& variable) {
    int64_t size = 1;  // Saturates just past the limit, so it cannot overflow.
    for (const int64_t dim : variable.dims) size = std::min(size * dim, kMaxStateFloats + 1);
    variable.range = {.begin = end, .end = end + size};
    end = RoundUp(variable.range.end, kStateAlignment);
  };

  for (Variable& variable : variables_) {
    if (variable.is_buffer()) place(variable);
  }
  parameters_.begin = end;
  complete_after_.resize(num_nodes());
  for (int index = num_nodes() - 1; index >= 0; --index) {
    for (Variable& variable : std::ranges::equal_range(variables_, index, {}, &Variable::node)) {
      if (!variable.is_buffer()) place(variable);
    }
    complete_after_[index] = end;
  }
  parameters_.end = end;

  if (end > kMaxStateFloats) {
    return absl::InvalidArgumentError(
        absl::StrCat("the model is past the limit of ", kMaxStateFloats, " parameters"));
  }
  return absl::OkStatus();
}

}  // namespace podring
