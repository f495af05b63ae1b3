#include "models/export/nodes.h"

#include "models/export/formulas.h"
#include "models/export/program.h"
#include "models/graph/shapes.h"

namespace podring::onnx {
namespace {

using proto::Node;

Dims ImageDims(const Shape& shape) {
  return BatchDims({shape.channels, shape.height, shape.width});
}

Attributes WindowAttributes(const proto::Window& window) {
  return {{"kernel_shape", Ints(2, window.size())},
          {"strides", Ints(2, window.stride())},
          {"pads", Ints(4, window.padding())}};
}

Tensor Activate(Builder& b, const Node::Activation& activation, const Tensor& x) {
  switch (activation.kind()) {
    case Node::Activation::CLAMP:
      return b.Op("Clip", {x, activation.low(), activation.high()});
    case Node::Activation::LEAKY_RELU:
      return b.Op("LeakyRelu", {x}, {{"alpha", activation.low()}});
    case Node::Activation::HARDSIGMOID:
      return b.Op("HardSigmoid", {x}, {{"alpha", 1.0 / 6}});
    case Node::Activation::HARDSWISH:
      return b.Op("HardSwish", {x});
    case Node::Activation::SIGMOID:
      return b.Op("Sigmoid", {x});
    case Node::Activation::SILU:
      return b.Op("Mul", {x, b.Op("Sigmoid", {x})});
    case Node::Activation::TANH:
      return b.Op("Tanh", {x});
    case Node::Activation::GELU:
    case Node::Activation::TANH_GELU:
      return GeluOf(b, x, activation.kind() == Node::Activation::TANH_GELU);
    default:
      throw Refusal("it has an activation that this version of podring does not know");
  }
}

// A value keeps whatever dims it was made with, and is reshaped only where a node needs others.
Tensor AddNode(Builder& b, const Model& model, int index, const Tensors& inputs) {
  const Node& node = model.node(index);
  const Tensor& x = inputs.at(0);
  const Shape& input_shape = model.shape(node.inputs(0));
  const auto image = [&] { return b.Reshape(x, ImageDims(input_shape)); };
  const auto with_variables = [&](const Tensor& first) {
    Inputs all = {first};
    for (const std::string& name : node.variables()) {
      if (!name.empty()) all.emplace_back(b.Variable(name));
    }
    return all;
  };
  const auto with_dims = [](Tensor tensor, const Dims& dims) {
    tensor.dims = dims;
    return tensor;
  };
  const Dims output = ImageDims(model.shape(index + 1));

  switch (node.op_case()) {
    case Node::kConv: {
      Attributes attributes = WindowAttributes(node.conv().window());
      attributes.push_back({"group", GroupsOf(node.conv())});
      return with_dims(b.Op("Conv", with_variables(image()), attributes), output);
    }
    case Node::kTransposedConv: {
      Attributes attributes = WindowAttributes(node.transposed_conv().window());
      attributes.push_back({"output_padding", Ints(2, node.transposed_conv().output_padding())});
      return with_dims(b.Op("ConvTranspose", with_variables(image()), attributes), output);
    }
    case Node::kGroupNorm: {
      const auto by_channel = [&](int place) {
        return b.Reshape(b.Variable(node.variables(place)), {output[1], {1}, {1}});
      };
      const Node::GroupNorm& norm = node.group_norm();
      const Tensor standard = StandardizeGroups(b, image(), {norm.groups()}, norm.epsilon());
      return with_dims(b.Op("Add", {b.Op("Mul", {standard, by_channel(0)}), by_channel(1)}),
                       output);
    }
    case Node::kConcat: {
      Tensors parts;
      for (int i = 0; i < node.inputs_size(); ++i) {
        parts.push_back(b.Reshape(inputs.at(i), ImageDims(model.shape(node.inputs(i)))));
      }
      return with_dims(b.Concat(parts, 1), output);
    }
    case Node::kLinear:
      return with_dims(b.Op("Gemm", with_variables(b.Reshape(x, BatchDims({input_shape.size()}))),
                            {{"transB", 1}}),
                       BatchDims({node.linear().out_features()}));
    case Node::kBatchNorm: {
      const Tensor by_channel = x.rank() > 1 && x.dims[1] == output[1] ? x : image();
      return with_dims(b.Op("BatchNormalization", with_variables(by_channel),
                            {{"epsilon", node.batch_norm().epsilon()}}),
                       by_channel.dims);
    }
    case Node::kMaxPool:
      return with_dims(b.Op("MaxPool", {image()}, WindowAttributes(node.max_pool().window())),
                       output);
    case Node::kAveragePool: {
      Attributes attributes = WindowAttributes(node.average_pool().window());
      attributes.push_back({"count_include_pad", node.average_pool().counts_padding() ? 1 : 0});
      return with_dims(b.Op("AveragePool", {image()}, attributes), output);
    }
    case Node::kGlobalAveragePool:
      return with_dims(b.Op("GlobalAveragePool", {image()}), output);
    case Node::kScaleChannels:
      return with_dims(
          b.Op("Mul", {image(), b.Reshape(inputs.at(1), BatchDims({input_shape.channels, 1, 1}))}),
          output);
    case Node::kAdd:
      return with_dims(b.Op("Add", {x, b.Reshape(inputs.at(1), x.dims)}), x.dims);
    case Node::kRelu:
      return with_dims(b.Op("Relu", {x}), x.dims);
    case Node::kActivation:
      return with_dims(Activate(b, node.activation(), x), x.dims);
    case Node::kDropout:
    case Node::kReshape:
      return x;
    case Node::kProgram:
    case Node::kNextOutput:
    case Node::OP_NOT_SET:
      break;
  }
  throw Refusal("it has a layer that this version of podring does not know");
}

}  // namespace

Tensor AddNodes(Builder& builder, const Model& model, const Tensor& input) {
  Tensors values = {input};
  for (int index = 0; index < model.num_nodes(); ++index) {
    const Node& node = model.node(index);
    builder.set_scope(node.name());
    Tensors inputs;
    for (const int value : node.inputs()) inputs.push_back(values.at(value));
    if (node.has_program()) {
      const Tensors outputs = AddProgram(builder, node.program(), inputs);
      values.insert(values.end(), outputs.begin(), outputs.end());
    } else if (!node.has_next_output()) {
      values.push_back(AddNode(builder, model, index, inputs));
    }
  }
  return values.back();
}

}  // namespace podring::onnx
