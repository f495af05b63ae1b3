#include "models/graph/builder.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "models/graph/lookups.h"

namespace podring {
namespace {

enum VariableRole : uint8_t { kWeight, kBias, kRunningMean, kRunningVariance };

proto::Argument Square(const char* name, int64_t side) { return IntegersArg(name, {side, side}); }

}  // namespace

GraphBuilder::Layer::Layer(const std::string& path)
    : Layer(path,
            {path + ".weight", path + ".bias", path + ".running_mean", path + ".running_var"}) {}

GraphBuilder::Layer::Layer(std::string path, std::vector<std::string> variables)
    : path(std::move(path)), variables(std::move(variables)) {
  this->variables.resize(kRunningVariance + 1);
}

GraphBuilder::GraphBuilder(const Dims& input, const VariableList& known)
    : inputs_{kInput}, variables_(known), known_variables_(known.size()) {
  proto::Value& value = values_[kInput] = BatchValue(kFloat32, input);
  value.set_id(kInput);
  value.set_name("input");
}

int GraphBuilder::Conv(const Layer& layer, int x, int channels, Window window, Bias bias,
                       int groups) {
  x = AsImage(x);
  Require(groups > 0 && shape(x).channels % groups == 0 && channels % groups == 0, layer.path,
          "its groups do not divide its channels");
  const Dims filters = {channels, shape(x).channels / std::max(groups, 1), window.size,
                        window.size};
  const Dims output = Slide(layer.path, x, channels, window);
  return Append(
      layer.path, "conv2d",
      {ValueArg("input", x), Declare(layer, kWeight, filters),
       Declare(layer, kBias, {channels}, bias == Bias::kYes), Square("stride", window.stride),
       Square("padding", window.padding), Square("dilation", 1), IntegerArg("groups", groups)},
      output);
}

int GraphBuilder::TransposedConv(const Layer& layer, int x, int channels, Window window,
                                 int output_padding, Bias bias) {
  x = AsImage(x);
  const auto side = [&](int64_t extent) {
    return (extent - 1) * window.stride - int64_t{2} * window.padding + window.size +
           output_padding;
  };
  return Append(
      layer.path, "conv_transpose2d.input",
      {ValueArg("input", x),
       Declare(layer, kWeight, {shape(x).channels, channels, window.size, window.size}),
       Declare(layer, kBias, {channels}, bias == Bias::kYes), Square("stride", window.stride),
       Square("padding", window.padding), Square("output_padding", output_padding),
       IntegerArg("groups", 1), Square("dilation", 1)},
      {channels, side(shape(x).height), side(shape(x).width)});
}

int GraphBuilder::Linear(const Layer& layer, int x, int features, Bias bias) {
  const int64_t inputs = shape(x).size();
  return Append(
      layer.path, "linear",
      {ValueArg("input", Reshape(x, {inputs})), Declare(layer, kWeight, {features, inputs}),
       Declare(layer, kBias, {features}, bias == Bias::kYes)},
      {features});
}

int GraphBuilder::BatchNorm(const Layer& layer, int x, Norm norm) {
  if (known_variables_ == 0) {
    proto::Variable& counter = *variables_.Add();
    counter.set_name(layer.path + ".num_batches_tracked");
    counter.set_kind(proto::Variable::COUNTER);
    counter.set_dtype(kInt64);
    counter.set_per_step(1);
  }
  const Dims channels = {shape(x).channels};
  return Append(
      layer.path, "batch_norm",
      {ValueArg("input", x), Declare(layer, kWeight, channels), Declare(layer, kBias, channels),
       Declare(layer, kRunningMean, channels), Declare(layer, kRunningVariance, channels),
       FlagArg("training", !norm.frozen), RealArg("momentum", norm.momentum),
       RealArg("eps", norm.epsilon), FlagArg("cudnn_enabled", false)},
      DimsOfSample(value(x)));
}

int GraphBuilder::GroupNorm(const Layer& layer, int x, int groups, double epsilon) {
  const Dims channels = {shape(x).channels};
  return Append(
      layer.path, "group_norm",
      {ValueArg("input", x), IntegerArg("num_groups", groups), Declare(layer, kWeight, channels),
       Declare(layer, kBias, channels), RealArg("eps", epsilon), FlagArg("cudnn_enabled", false)},
      DimsOfSample(value(x)));
}

int GraphBuilder::MaxPool(int x, Window window) {
  x = AsImage(x);
  Require(window.padding <= window.size / 2, "max_pool",
          "its padding is more than half of its window");
  return Append(
      "max_pool", "max_pool2d",
      {ValueArg("self", x), Square("kernel_size", window.size), Square("stride", window.stride),
       Square("padding", window.padding), Square("dilation", 1), FlagArg("ceil_mode", false)},
      Slide("max_pool", x, shape(x).channels, window));
}

int GraphBuilder::AveragePool(int x, Window window, bool counts_padding) {
  x = AsImage(x);
  return Append(
      "average_pool", "avg_pool2d",
      {ValueArg("self", x), Square("kernel_size", window.size), Square("stride", window.stride),
       Square("padding", window.padding), FlagArg("ceil_mode", false),
       FlagArg("count_include_pad", counts_padding), NoneArg("divisor_override")},
      Slide("average_pool", x, shape(x).channels, window));
}

int GraphBuilder::GlobalAveragePool(int x) {
  return Append("average_pool", "adaptive_avg_pool2d",
                {ValueArg("self", AsImage(x)), Square("output_size", 1)},
                {shape(x).channels, 1, 1});
}

int GraphBuilder::Elementwise(const std::string& op, int x, std::vector<proto::Argument> settings) {
  settings.insert(settings.begin(), ValueArg("self", x));
  return Append(op, op, std::move(settings), DimsOfSample(value(x)));
}

int GraphBuilder::Add(int x, int y) {
  const Dims dims = DimsOfSample(value(x));
  Require(shape(x).size() == shape(y).size() && (shape(x) == shape(y) || known_variables_ > 0),
          "add", absl::StrCat("it adds ", shape(x), " to ", shape(y)));
  return Append("add", "add.Tensor",
                {ValueArg("self", x), ValueArg("other", Reshape(y, dims)), IntegerArg("alpha", 1)},
                dims);
}

int GraphBuilder::ScaleChannels(int x, int factors) {
  x = AsImage(x);
  return Append(
      "mul", "mul.Tensor",
      {ValueArg("self", x), ValueArg("other", Reshape(factors, {shape(x).channels, 1, 1}))},
      DimsOfSample(value(x)));
}

int GraphBuilder::Concat(const std::vector<int>& parts) {
  proto::Argument tensors = NoneArg("tensors");
  Dims dims = {0, shape(parts.at(0)).height, shape(parts[0]).width};
  for (const int part : parts) {
    *tensors.mutable_list()->add_items() = ValueArg("", AsImage(part));
    dims[0] += shape(part).channels;
  }
  return Append("cat", "cat", {tensors, IntegerArg("dim", 1)}, dims);
}

int GraphBuilder::Dropout(int x, double probability) {
  Require(probability >= 0 && probability < 1, "dropout", "its probability is not in [0, 1)");
  return Append("dropout", "dropout",
                {ValueArg("input", x), RealArg("p", probability), FlagArg("train", true)},
                DimsOfSample(value(x)));
}

template <typename T>
proto::Argument GraphBuilder::Constant(const std::string& name, const std::vector<T>& values) {
  proto::Variable& variable = *variables_.Add();
  variable.set_name(name);
  variable.set_kind(proto::Variable::FIXED);
  variable.set_dtype(std::is_same_v<T, float> ? kFloat32 : kInt64);
  variable.add_dims(std::ssize(values));
  variable.set_unsaved(true);
  variable.set_data(values.data(), values.size() * sizeof(T));
  proto::Argument argument = NoneArg("other");
  argument.set_variable(name);
  return argument;
}

int GraphBuilder::Embedding(const Layer& layer, int ids, const Dims& offsets, int64_t rows,
                            int64_t dim) {
  const int64_t count = std::ssize(offsets);
  ids = Append(
      layer.path, "add.Tensor",
      {ValueArg("self", ids), Constant(layer.path + ".offsets", offsets), IntegerArg("alpha", 1)},
      {count}, kInt64);
  const int found = Append(layer.path, "embedding",
                           {Declare(layer, kWeight, {rows, dim}), ValueArg("indices", ids),
                            IntegerArg("padding_idx", -1), FlagArg("scale_grad_by_freq", false),
                            FlagArg("sparse", false)},
                           {count, dim});
  return Reshape(found, {count * dim});
}

int GraphBuilder::MeanEmbedding(const Layer& layer, int ids, int64_t rows, int64_t dim) {
  return Append(
      layer.path, std::string(kEmbeddingBag),
      {Declare(layer, kWeight, {rows, dim}), ValueArg("indices", ids),
       IntegerArg("length", shape(ids).size()), IntegerArg("mode", 1), FlagArg("sparse", false),
       NoneArg("per_sample_weights"), IntegerArg("padding_idx", 0)},
      {dim});
}

int GraphBuilder::Join(const std::vector<int>& parts) {
  if (parts.size() == 1) return parts.front();
  proto::Argument tensors = NoneArg("tensors");
  int64_t size = 0;
  for (const int part : parts) {
    *tensors.mutable_list()->add_items() = ValueArg("", part);
    size += shape(part).size();
  }
  return Append("cat", "cat", {tensors, IntegerArg("dim", 1)}, {size});
}

int GraphBuilder::ScaleAndShift(const std::string& name, int x, const std::vector<float>& scales,
                                const std::vector<float>& shifts) {
  x = Elementwise("mul.Tensor", x, {Constant(name + ".scale", scales)});
  return Elementwise("add.Tensor", x, {Constant(name + ".shift", shifts), IntegerArg("alpha", 1)});
}

int GraphBuilder::CausalConv(const Layer& layer, int x, int channels, int size, int dilation) {
  const Dims dims = DimsOfSample(value(x));
  const int64_t reach = int64_t{size - 1} * dilation;
  const int padded = Append(layer.path, "pad",
                            {ValueArg("self", x), IntegersArg("pad", {reach, 0}),
                             TextArg("mode", "constant"), NoneArg("value")},
                            {dims[0], dims[1] + reach});
  return Append(
      layer.path, "conv1d",
      {ValueArg("input", padded), Declare(layer, kWeight, {channels, dims[0], size}),
       Declare(layer, kBias, {channels}), IntegersArg("stride", {1}), IntegersArg("padding", {0}),
       IntegersArg("dilation", {dilation}), IntegerArg("groups", 1)},
      {channels, dims[1]});
}

int GraphBuilder::LinearOnLastDim(const Layer& layer, int x, int features) {
  Dims dims = DimsOfSample(value(x));
  const int64_t inputs = std::exchange(dims.back(), features);
  return Append(layer.path, "linear",
                {ValueArg("input", x), Declare(layer, kWeight, {features, inputs}),
                 Declare(layer, kBias, {features})},
                dims);
}

void GraphBuilder::DetachAll() {
  for (auto& [id, value] : values_) value.set_requires_grad(false);
  for (proto::Call& call : *function_.mutable_calls())
    call.mutable_results(0)->set_requires_grad(false);
}

int GraphBuilder::AddInput(const std::string& name, std::string_view dtype, int64_t size) {
  const int id = inputs_.emplace_back(AddValue(BatchValue(dtype, {size})));
  values_[id].set_name(name);
  values_[id].set_requires_grad(false);
  return id;
}

int GraphBuilder::Reshape(int x, const Dims& dims) {
  if (!status_.ok() || DimsOfSample(value(x)) == dims) return x;
  proto::Call& call = *function_.add_calls();
  call.set_op("aten::reshape");
  *call.add_arguments() = ValueArg("self", x);
  proto::Argument& sizes = *call.add_arguments() = NoneArg("shape");
  const int id = AddValue(BatchValue(kFloat32, dims));
  for (const proto::Size& size : value(id).dims()) {
    *sizes.mutable_list()->add_items()->mutable_integer() = size;
  }
  *call.add_results() = value(id);
  return id;
}

int GraphBuilder::AddValue(proto::Value value) {
  value.set_id(--last_other_id_);
  value.set_requires_grad(value.dtype() == kFloat32);
  values_[last_other_id_] = std::move(value);
  return last_other_id_;
}

absl::StatusOr<Model> GraphBuilder::Finish(int output, const Dims& dims) {
  if (status_.ok() && layers_ == 0) return absl::InvalidArgumentError("the model has no layer");
  output = Reshape(output, dims);
  std::set<int> read = {output};
  for (const proto::Call& call : function_.calls()) {
    for (const int id : ValuesRead(call)) read.insert(id);
  }
  for (const proto::Call& call : function_.calls()) {
    Require(read.contains(call.results(0).id()), call.module(), "its output is never used");
  }
  if (!status_.ok()) return status_;

  proto::Graph graph;
  for (const int input : inputs_) *graph.add_inputs() = value(input);
  *graph.mutable_variables() = variables_;
  *graph.mutable_training() = function_;
  *graph.mutable_training()->add_outputs() = value(output);
  *graph.mutable_prediction() = graph.training();
  for (proto::Call& call : *graph.mutable_prediction()->mutable_calls()) {
    SwitchToEvaluation(call);
    call.clear_random();
    call.clear_mixes_samples();
  }
  return Model::Create(std::move(graph));
}

int GraphBuilder::AsImage(int x) {
  return Reshape(x, {shape(x).channels, shape(x).height, shape(x).width});
}

GraphBuilder::Dims GraphBuilder::Slide(const std::string& name, int x, int64_t channels,
                                       Window window) {
  const Shape input = shape(x);
  Require(window.Fits(kMaxWindow, kMaxWindow), name, "its window is malformed");
  if (!status_.ok()) return {};
  Require(window.Fits(input.height, input.width), name,
          absl::StrCat("its ", window.size, "x", window.size, " window is larger than its ",
                       input.height, "x", input.width, " input"));
  return {channels, window.Places(input.height), window.Places(input.width)};
}

proto::Argument GraphBuilder::Declare(const Layer& layer, int role, const Dims& dims,
                                      bool present) {
  constexpr std::array kNames = {"weight", "bias", "running_mean", "running_var"};
  proto::Argument argument = NoneArg(kNames.at(role));
  if (!present) return argument;
  argument.set_variable(layer.variables[role]);
  if (known_variables_ > 0) return argument;
  proto::Variable& variable = *variables_.Add();
  variable.set_name(argument.variable());
  variable.set_kind(role > kBias ? proto::Variable::BUFFER : proto::Variable::TRAINED);
  variable.set_dtype(kFloat32);
  variable.mutable_dims()->Assign(dims.begin(), dims.end());
  return argument;
}

void GraphBuilder::Require(bool holds, const std::string& name, const std::string& otherwise) {
  if (!holds) status_.Update(absl::InvalidArgumentError("layer " + name + ": " + otherwise));
}

int GraphBuilder::Append(const std::string& name, const std::string& op,
                         std::vector<proto::Argument> arguments, const Dims& dims,
                         std::string_view dtype) {
  const std::string shape = "the shape " + DimsText(dims);
  Require(std::ranges::all_of(dims, [](int64_t dim) { return dim > 0; }), name,
          shape + " is empty");
  Require(CountOf(dims) <= kMaxValueFloats, name,
          absl::StrCat(shape, " is past the limit of ", kMaxValueFloats, " values a sample"));
  if (!status_.ok()) return inputs_.front();

  proto::Call& call = *function_.add_calls();
  call.set_op(op == kEmbeddingBag ? op : "aten::" + op);
  call.set_module(name);
  for (proto::Argument& argument : arguments) *call.add_arguments() = std::move(argument);
  call.set_random(ArgumentOf(call, "train").flag());
  call.set_mixes_samples(ArgumentOf(call, "training").flag());
  proto::Value& result = values_[layers_] = BatchValue(dtype, dims);
  result.set_id(layers_);
  result.set_requires_grad(dtype == kFloat32);
  *call.add_results() = result;
  return layers_++;
}

}  // namespace podring
