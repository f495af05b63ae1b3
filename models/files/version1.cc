#include "models/files/version1.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "models/graph/builder.h"
#include "models/graph/index_inputs.h"
#include "proto/version1.pb.h"

namespace podring {
namespace {

namespace v1 = proto::version1;
using NodeList = google::protobuf::RepeatedPtrField<v1::Node>;

Window WindowOf(const v1::Window& window) {
  return {.size = window.size(), .stride = window.stride(), .padding = window.padding()};
}

// Writes lists of nodes as the calls of one function. A damaged graph throws std::out_of_range.
class NodeTranslator {
 public:
  explicit NodeTranslator(const v1::Graph& graph)
      : builder_({graph.input_dims().begin(), graph.input_dims().end()}, graph.variables()) {
    // It takes its id first, so that it has the same in every function.
    for (const v1::Node& node : graph.nodes()) {
      if (!node.program().has_target() || label_) continue;
      label_ = builder_.value(builder_.AddValue(node.program().target()));
      label_->set_name("label");
      label_->clear_requires_grad();
    }
  }

  const proto::Value& input() const { return builder_.value(GraphBuilder::kInput); }
  const std::optional<proto::Value>& label() const { return label_; }

  void AddOutput(const NodeList& nodes, absl::Span<const int64_t> dims, bool training) {
    values_ = {GraphBuilder::kInput};
    for (const v1::Node& node : nodes) {
      if (node.has_program()) {
        AddProgram(node);
      } else if (!node.has_next_output()) {
        values_.push_back(AddLayer(node, training));
      }
    }
    outputs_.push_back(builder_.Reshape(values_.back(), {dims.begin(), dims.end()}));
  }

  absl::StatusOr<proto::Function> Finish() const {
    ABSL_RETURN_IF_ERROR(builder_.status());
    proto::Function function = builder_.function();
    for (const int id : outputs_) *function.add_outputs() = builder_.value(id);
    return function;
  }

 private:
  int AddLayer(const v1::Node& node, bool training) {
    std::vector<int> inputs;
    for (const int value : node.inputs()) inputs.push_back(values_.at(value));
    const int x = inputs.at(0);
    const GraphBuilder::Layer layer(node.name(),
                                    {node.variables().begin(), node.variables().end()});
    const GraphBuilder::Bias bias{!layer.variables[1].empty()};
    GraphBuilder& g = builder_;
    switch (node.op_case()) {
      case v1::Node::kConv: {
        const v1::Node::Conv& conv = node.conv();
        return g.Conv(layer, x, conv.out_channels(), WindowOf(conv.window()), bias,
                      conv.depthwise() ? conv.out_channels() : std::max(conv.groups(), 1));
      }
      case v1::Node::kTransposedConv: {
        const v1::Node::TransposedConv& conv = node.transposed_conv();
        return g.TransposedConv(layer, x, conv.out_channels(), WindowOf(conv.window()),
                                conv.output_padding(), bias);
      }
      case v1::Node::kLinear:
        return g.Linear(layer, x, node.linear().out_features(), bias);
      case v1::Node::kBatchNorm:
        return g.BatchNorm(layer, x,
                           {.epsilon = node.batch_norm().epsilon(),
                            .momentum = node.batch_norm().momentum(),
                            .frozen = node.batch_norm().frozen() || !training});
      case v1::Node::kGroupNorm:
        return g.GroupNorm(layer, x, node.group_norm().groups(), node.group_norm().epsilon());
      case v1::Node::kMaxPool:
        return g.MaxPool(x, WindowOf(node.max_pool().window()));
      case v1::Node::kAveragePool:
        return g.AveragePool(x, WindowOf(node.average_pool().window()),
                             node.average_pool().counts_padding());
      case v1::Node::kGlobalAveragePool:
        return g.GlobalAveragePool(x);
      case v1::Node::kRelu:
        return g.Relu(x);
      case v1::Node::kActivation:
        return AddActivation(node.activation(), x);
      case v1::Node::kAdd:
        return g.Add(x, inputs.at(1));
      case v1::Node::kScaleChannels:
        return g.ScaleChannels(x, inputs.at(1));
      case v1::Node::kConcat:
        return g.Concat(inputs);
      case v1::Node::kDropout:
        return training ? g.Dropout(x, node.dropout().probability()) : x;
      case v1::Node::kReshape:
        return g.Reshape(x, DimsOfShape({.channels = node.reshape().channels(),
                                         .height = node.reshape().height(),
                                         .width = node.reshape().width()}));
      default:
        throw std::out_of_range("a node has no operation");
    }
  }

  int AddActivation(const v1::Node::Activation& activation, int x) {
    const std::vector<std::pair<std::string, std::vector<proto::Argument>>> by_kind = {
        {"hardtanh", {RealArg("min_val", activation.low()), RealArg("max_val", activation.high())}},
        {"leaky_relu", {RealArg("negative_slope", activation.low())}},
        {"hardsigmoid", {}},
        {"hardswish", {}},
        {"sigmoid", {}},
        {"silu", {}},
        {"tanh", {}},
        {"gelu", {TextArg("approximate", "none")}},
        {"gelu", {TextArg("approximate", "tanh")}}};
    const auto& [op, settings] = by_kind.at(activation.kind());
    return builder_.Elementwise(op, x, settings);
  }

  // Nothing is known of where a program could be cut, so its calls stay joined.
  void AddProgram(const v1::Node& node) {
    const v1::Program& program = node.program();
    std::map<int, int> ids;
    std::vector<proto::Call> calls;
    const bool writes = std::ranges::any_of(program.calls(), [](const proto::Call& call) {
      return BaseName(call).ends_with('_') || ArgumentOf(call, "out").has_value();
    });
    for (int i = 0; i < program.inputs_size(); ++i) {
      const proto::Value& input = program.inputs(i);
      if (i >= node.inputs_size()) throw std::out_of_range("a program lacks an input");
      int& id = ids[input.id()] = builder_.Reshape(values_.at(node.inputs(i)), DimsOfSample(input));
      if (!writes) continue;
      // Each program had copies of its inputs to write to.
      proto::Call& copy = calls.emplace_back();
      copy.set_op("aten::clone");
      *copy.add_arguments() = ValueArg("self", id);
      *copy.add_arguments() = NoneArg("memory_format");
      id = builder_.AddValue(input);
      *copy.add_results() = builder_.value(id);
    }
    for (proto::Call call : program.calls()) {
      ForEachArgument(&call, [&](proto::Argument& argument) {
        if (argument.has_value()) argument.set_value(ids.at(argument.value()));
        if (argument.unknown_fields().empty()) return;
        if (!label_) throw std::out_of_range("a program reads a label that there is not");
        argument.mutable_unknown_fields()->Clear();
        argument.set_value(label_->id());
      });
      for (proto::Value& result : *call.mutable_results()) {
        result = builder_.value(ids[result.id()] = builder_.AddValue(result));
      }
      calls.push_back(std::move(call));
    }
    for (proto::Call& call : calls) {
      call.set_joined(&call != calls.data());
      call.set_mixes_samples(!program.separable());
      builder_.AddCall(std::move(call));
    }
    for (const proto::Value& output : program.outputs()) values_.push_back(ids.at(output.id()));
  }

  GraphBuilder builder_;
  std::optional<proto::Value> label_;
  std::vector<int> values_;  // The id of each value of the current list.
  std::vector<int> outputs_;
};

absl::StatusOr<proto::Graph> MigrateGraph(const v1::Graph& old) {
  const NodeList& predicting = old.has_prediction() ? old.prediction().nodes() : old.nodes();
  NodeTranslator training(old);
  NodeTranslator prediction(old);
  NodeTranslator scoring(old);
  training.AddOutput(old.nodes(),
                     old.has_scoring() ? absl::Span<const int64_t>() : old.prediction_dims(),
                     /*training=*/true);
  scoring.AddOutput(old.scoring().nodes(), {}, /*training=*/false);
  if (!predicting.empty()) {
    prediction.AddOutput(predicting, old.prediction_dims(), /*training=*/false);
    scoring.AddOutput(predicting, old.prediction_dims(), /*training=*/false);
  }

  proto::Graph graph;
  *graph.add_inputs() = training.input();
  if (training.label()) *graph.add_labels() = *training.label();
  *graph.mutable_variables() = old.variables();
  ABSL_ASSIGN_OR_RETURN(*graph.mutable_training(), training.Finish());
  ABSL_ASSIGN_OR_RETURN(*graph.mutable_prediction(), prediction.Finish());
  if (old.has_scoring()) {
    ABSL_ASSIGN_OR_RETURN(*graph.mutable_scoring(), scoring.Finish());
  }
  return graph;
}

}  // namespace

absl::StatusOr<proto::SavedModel> MigrateSavedModel(std::string_view message) try {
  v1::SavedModel old;
  if (!old.ParseFromString(message)) throw std::out_of_range("it is no such message");
  proto::SavedModel saved;
  ABSL_ASSIGN_OR_RETURN(*saved.mutable_graph(), MigrateGraph(old.graph()));
  *saved.mutable_recipe() = old.recipe();
  *saved.mutable_warnings() = old.warnings();
  saved.set_weights(absl::Cord(std::move(*old.mutable_weights())));

  // It has one input and no names, so its columns go by position.
  proto::Schema& schema = *saved.mutable_schema();
  *schema.mutable_class_names() = old.class_names();
  schema.add_inputs()->set_name("input");
  if (old.recipe().normalization().kind() == proto::Normalization::NONE) {
    RetypeIndexInputs(*saved.mutable_graph());
  }
  return saved;
} catch (const std::out_of_range&) {
  return absl::InvalidArgumentError("is damaged; copy it again");
}

}  // namespace podring
