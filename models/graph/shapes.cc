#include "models/graph/shapes.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <ranges>
#include <span>

#include "models/graph/program.h"

namespace podring {
namespace {

using proto::Node;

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

absl::Status CheckWindow(const proto::Window& window) {
  if (window.size() < 1 || window.stride() < 1 || window.padding() < 0 ||
      std::max({window.size(), window.stride(), window.padding()}) > kMaxWindow) {
    return absl::InvalidArgumentError("its window is malformed");
  }
  return absl::OkStatus();
}

// Stays an int, and past the limit if it was.
int Capped(int64_t extent) { return static_cast<int>(std::min(extent, kMaxValueFloats + 1)); }

absl::StatusOr<Shape> Spread(const Node::TransposedConv& conv, const Shape& input) {
  const proto::Window& window = conv.window();
  ABSL_RETURN_IF_ERROR(CheckWindow(window));
  if (conv.output_padding() < 0 || conv.output_padding() >= window.stride()) {
    return absl::InvalidArgumentError("its output padding is not below its stride");
  }
  const auto side = [&](int64_t extent) {
    return Capped((extent - 1) * window.stride() - 2 * window.padding() + window.size() +
                  conv.output_padding());
  };
  return Shape{
      .channels = conv.out_channels(), .height = side(input.height), .width = side(input.width)};
}

absl::StatusOr<Shape> Joined(const Node& node, std::span<const Shape> values) {
  Shape joined = values[node.inputs(0)];
  for (const int value : node.inputs() | std::views::drop(1)) {
    const Shape& next = values[value];
    if (next.height != joined.height || next.width != joined.width) {
      return absl::InvalidArgumentError(absl::StrCat("it joins ", joined, " to ", next));
    }
    joined.channels = Capped(joined.channels + next.channels);
  }
  return joined;
}

absl::StatusOr<Shape> Slide(const proto::Window& window, const Shape& input, int channels) {
  ABSL_RETURN_IF_ERROR(CheckWindow(window));
  if (std::min(input.height, input.width) + 2 * window.padding() < window.size()) {
    return absl::InvalidArgumentError(absl::StrCat("its ", window.size(), "x", window.size(),
                                                   " window is larger than its ", input.height, "x",
                                                   input.width, " input"));
  }
  return Shape{.channels = channels,
               .height = WindowPlaces(window, input.height),
               .width = WindowPlaces(window, input.width)};
}

absl::StatusOr<Shape> Pooled(const proto::Window& window, const Shape& input) {
  if (window.padding() > window.size() / 2) {
    return absl::InvalidArgumentError("its padding is more than half of its window");
  }
  return Slide(window, input, input.channels);
}

int InputCount(const Node& node) {
  if (node.has_program()) return node.program().inputs_size();
  if (node.has_next_output()) return 0;
  if (node.has_concat()) return std::max(1, node.inputs_size());
  return node.has_add() || node.has_scale_channels() ? 2 : 1;
}

absl::StatusOr<Shape> ShapeOfValue(const proto::Value& value) {
  const std::optional<std::vector<int64_t>> dims = SampleDims(value);
  if (dims && value.dtype() == kFloat32) return ShapeOfDims(*dims);
  return absl::InvalidArgumentError("it takes or returns something other than a batch");
}

// Of the program at `index`, or of one of the nodes that stand for its further outputs.
absl::StatusOr<Shape> ProgramOutputShape(const NodeList& nodes, int index,
                                         std::span<const Shape> values) {
  int first = index;
  while (first > 0 && nodes[first].has_next_output()) --first;
  const proto::Program& program = nodes[first].program();
  const int output = index - first;
  const bool followed = index + 1 < nodes.size() && nodes[index + 1].has_next_output();
  if (output >= program.outputs_size() || followed != (output + 1 < program.outputs_size())) {
    return absl::InvalidArgumentError("its outputs are malformed");
  }
  for (int i = 0; i < nodes[index].inputs_size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(const Shape input, ShapeOfValue(program.inputs(i)));
    ABSL_RETURN_IF_ERROR(CheckSize(input));
    if (input.size() != values[nodes[index].inputs(i)].size()) {
      return absl::InvalidArgumentError("its inputs are malformed");
    }
  }
  return ShapeOfValue(program.outputs(output));
}

// `values` holds the shapes of the values that exist before the node runs.
absl::StatusOr<Shape> OutputShape(const NodeList& nodes, int index, std::span<const Shape> values) {
  const Node& node = nodes[index];
  const auto exists = [&](int value) { return value >= 0 && value < std::ssize(values); };
  if (node.inputs_size() != InputCount(node) || !std::ranges::all_of(node.inputs(), exists)) {
    return absl::InvalidArgumentError("its inputs are malformed");
  }
  const Shape& input = values[node.inputs().empty() ? 0 : node.inputs(0)];
  switch (node.op_case()) {
    case Node::kConv:
      if (node.conv().depthwise() && (node.conv().out_channels() != input.channels ||
                                      node.conv().window().size() > kMaxDepthwiseWindow)) {
        return absl::InvalidArgumentError("it is not a small depthwise convolution");
      }
      if (const int groups = GroupsOf(node.conv());
          groups < 1 || input.channels % groups != 0 || node.conv().out_channels() % groups != 0) {
        return absl::InvalidArgumentError("its groups do not divide its channels");
      }
      return Slide(node.conv().window(), input, node.conv().out_channels());
    case Node::kTransposedConv:
      return Spread(node.transposed_conv(), input);
    case Node::kGroupNorm:
      if (node.group_norm().groups() > 0 && input.channels % node.group_norm().groups() == 0) {
        return input;
      }
      return absl::InvalidArgumentError("its groups do not divide its channels");
    case Node::kConcat:
      return Joined(node, values);
    case Node::kLinear:
      return Shape{.channels = node.linear().out_features()};
    case Node::kMaxPool:
      return Pooled(node.max_pool().window(), input);
    case Node::kAveragePool:
      return Pooled(node.average_pool().window(), input);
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
    case Node::kScaleChannels:
      if (values[node.inputs(1)] == Shape{.channels = input.channels}) return input;
      return absl::InvalidArgumentError("it has not one factor for each channel");
    case Node::kReshape:
      ABSL_RETURN_IF_ERROR(CheckSize(Shape::FromProto(node.reshape())));
      if (Shape::FromProto(node.reshape()).size() == input.size())
        return Shape::FromProto(node.reshape());
      return absl::InvalidArgumentError("it changes the number of values");
    case Node::kProgram:
    case Node::kNextOutput:
      return ProgramOutputShape(nodes, index, values);
    case Node::kActivation:
    case Node::kBatchNorm:
    case Node::kRelu:
      return input;
    case Node::OP_NOT_SET:
      break;
  }
  return absl::InvalidArgumentError("its operation is unknown");
}

}  // namespace

int GroupsOf(const proto::Node::Conv& conv) {
  if (conv.depthwise()) return conv.out_channels();
  return conv.groups() == 0 ? 1 : conv.groups();
}

int WindowPlaces(const proto::Window& window, int extent) {
  return (extent + 2 * window.padding() - window.size()) / window.stride() + 1;
}

absl::StatusOr<std::vector<Shape>> InferShapes(const Shape& input, const NodeList& nodes) {
  ABSL_RETURN_IF_ERROR(CheckSize(input));
  std::vector<Shape> shapes = {input};
  for (int index = 0; index < nodes.size(); ++index) {
    const absl::StatusOr<Shape> output = OutputShape(nodes, index, shapes);
    if (const absl::Status fault = output.ok() ? CheckSize(*output) : output.status();
        !fault.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("layer ", nodes[index].name(), ": ", fault.message()));
    }
    shapes.push_back(*output);
  }
  return shapes;
}

}  // namespace podring
