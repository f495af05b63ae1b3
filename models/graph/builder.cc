#include "models/graph/builder.h"

#include "models/graph/program.h"

namespace podring {
namespace {

proto::Window ToProto(GraphBuilder::Window window) {
  proto::Window result;
  result.set_size(window.size);
  result.set_stride(window.stride);
  result.set_padding(window.padding);
  return result;
}

}  // namespace

GraphBuilder::GraphBuilder(const Shape& input) { *graph_.mutable_input() = input.ToProto(); }

int GraphBuilder::Conv(const std::string& name, int x, int channels, Window window, Bias bias) {
  proto::Node::Conv& conv = *AppendWithWeights(name, x, bias).mutable_conv();
  conv.set_out_channels(channels);
  *conv.mutable_window() = ToProto(window);
  return last_value();
}

int GraphBuilder::Linear(const std::string& name, int x, int features, Bias bias) {
  proto::Node::Linear& linear = *AppendWithWeights(name, x, bias).mutable_linear();
  linear.set_out_features(features);
  return last_value();
}

int GraphBuilder::BatchNorm(const std::string& name, int x) {
  proto::Node& node = AppendWithWeights(name, x, Bias::kYes);
  node.add_variables(name + ".running_mean");
  node.add_variables(name + ".running_var");
  proto::Variable& counter = *graph_.add_variables();
  counter.set_name(name + ".num_batches_tracked");
  counter.set_kind(proto::Variable::COUNTER);
  counter.set_dtype(kInt64);
  counter.set_per_step(1);

  proto::Node::BatchNorm& norm = *node.mutable_batch_norm();
  norm.set_epsilon(1e-5);
  norm.set_momentum(0.1);
  return last_value();
}

int GraphBuilder::Relu(int x) {
  Append("relu", x).mutable_relu();
  return last_value();
}

int GraphBuilder::MaxPool(int x, Window window) {
  *Append("max_pool", x).mutable_max_pool()->mutable_window() = ToProto(window);
  return last_value();
}

int GraphBuilder::GlobalAveragePool(int x) {
  Append("average_pool", x).mutable_global_average_pool();
  return last_value();
}

int GraphBuilder::Add(int x, int y) {
  proto::Node& node = Append("add", x);
  node.add_inputs(y);
  node.mutable_add();
  return last_value();
}

int GraphBuilder::Dropout(int x, double probability) {
  Append("dropout", x).mutable_dropout()->set_probability(probability);
  return last_value();
}

proto::Node& GraphBuilder::AppendWithWeights(const std::string& name, int x, Bias bias) {
  proto::Node& node = Append(name, x);
  node.add_variables(name + ".weight");
  node.add_variables(bias == Bias::kYes ? name + ".bias" : "");
  return node;
}

proto::Node& GraphBuilder::Append(const std::string& name, int x) {
  proto::Node& node = *graph_.add_nodes();
  node.set_name(name);
  node.add_inputs(x);
  return node;
}

}  // namespace podring
