// Writes torch.nn's layers as the ATen calls that they make.
#pragma once

#include <absl/status/statusor.h>

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "models/graph/model.h"

namespace podring {

inline constexpr int kMaxWindow = 255;

// A square window that slides over an image.
struct Window {
  int size = 1;
  int stride = 1;
  int padding = 0;

  // Whether it is well formed, and no larger than a padded image of this size.
  bool Fits(int64_t height, int64_t width) const {
    return size >= 1 && stride >= 1 && padding >= 0 &&
           std::max({size, stride, padding}) <= kMaxWindow &&
           std::min(height, width) + int64_t{2} * padding >= size;
  }
  // How many places it takes along a side of `extent` pixels.
  int64_t Places(int64_t extent) const {
    return (extent + int64_t{2} * padding - size) / stride + 1;
  }
};

// Each method takes the ids of the values that a layer reads, and returns that of its result.
// Layers are numbered from 0, and that number keys their initial weights and their dropout masks.
// After a layer that does not fit, the rest do nothing and Finish reports it.
class GraphBuilder {
 public:
  enum class Bias : bool { kNo, kYes };
  using Dims = std::vector<int64_t>;

  // A layer's path, and the names of its weight, bias, running mean and running variance.
  struct Layer {
    // NOLINTNEXTLINE(google-explicit-constructor): a path alone will do.
    Layer(const char* path) : Layer(std::string(path)) {}
    Layer(const std::string& path);  // NOLINT(google-explicit-constructor)
    Layer(std::string path, std::vector<std::string> variables);

    std::string path;
    std::vector<std::string> variables;
  };

  struct Norm {
    double epsilon = 1e-5;
    double momentum = 0.1;
    bool frozen = false;  // Uses its running statistics in training too.
  };

  static constexpr int kInput = -1;

  GraphBuilder() = default;  // For a model that names its inputs.
  explicit GraphBuilder(const Shape& input) : GraphBuilder(DimsOfShape(input), {}) {}
  // Layers may use the `known` variables, and declare any others.
  GraphBuilder(const Dims& input, const VariableList& known);

  int Conv(const Layer& layer, int x, int channels, Window window, Bias bias = Bias::kYes,
           int groups = 1);
  int TransposedConv(const Layer& layer, int x, int channels, Window window, int output_padding,
                     Bias bias);
  int Linear(const Layer& layer, int x, int features, Bias bias = Bias::kYes);  // Flattens x.
  int BatchNorm(const Layer& layer, int x) { return BatchNorm(layer, x, Norm()); }
  int BatchNorm(const Layer& layer, int x, Norm norm);
  int GroupNorm(const Layer& layer, int x, int groups, double epsilon);
  int MaxPool(int x, Window window);
  int AveragePool(int x, Window window, bool counts_padding);
  int GlobalAveragePool(int x);
  int Relu(int x) { return Elementwise("relu", x, {}); }
  // `op` is ATen's, such as "leaky_relu", and `settings` are its other arguments.
  int Elementwise(const std::string& op, int x, std::vector<proto::Argument> settings);
  int Add(int x, int y);
  int ScaleChannels(int x, int factors);
  int Concat(const std::vector<int>& parts);
  int Dropout(int x, double probability);

  // Of a table of `rows` by `dim`. Id i is shifted by offsets[i], and the rows come flattened.
  int Embedding(const Layer& layer, int ids, const Dims& offsets, int64_t rows, int64_t dim);
  // The mean of the rows of a list of ids, apart from its zeros.
  int MeanEmbedding(const Layer& layer, int ids, int64_t rows, int64_t dim);
  int Join(const std::vector<int>& parts);  // Of flat values.
  // By constants, one of each for each value.
  int ScaleAndShift(const std::string& name, int x, const std::vector<float>& scales,
                    const std::vector<float>& shifts);

  // Of [channels, time], which keeps its length. No step sees a later one.
  int CausalConv(const Layer& layer, int x, int channels, int size, int dilation);
  int LinearOnLastDim(const Layer& layer, int x, int features);
  // Any other call without parameters, whose result has these dims.
  int Apply(const std::string& op, std::vector<proto::Argument> arguments, const Dims& dims) {
    return Append(op, op, std::move(arguments), dims);
  }

  // These add no layer.
  int AddInput(const std::string& name, std::string_view dtype, int64_t size);
  // Says that nothing so far depends on a parameter, which spares those calls a backward pass.
  void DetachAll();
  int Reshape(int x, const Dims& dims);
  int AddValue(proto::Value value);  // For the caller to make an input or a call's result of.
  void AddCall(proto::Call call) { *function_.add_calls() = std::move(call); }

  const proto::Value& value(int id) const { return values_.at(id); }
  Shape shape(int id) const { return ShapeOfDims(DimsOfSample(value(id))); }
  const absl::Status& status() const { return status_; }
  const proto::Function& function() const { return function_; }

  // A model that predicts `output`, with every layer in evaluation mode for that.
  absl::StatusOr<Model> Finish(int output) { return Finish(output, DimsOfShape(shape(output))); }
  absl::StatusOr<Model> Finish(int output, const Dims& dims);

 private:
  int AsImage(int x);
  Dims Slide(const std::string& name, int x, int64_t channels, Window window);
  proto::Argument Declare(const Layer& layer, int role, const Dims& dims, bool present = true);
  template <typename T>
  proto::Argument Constant(const std::string& name, const std::vector<T>& values);
  void Require(bool holds, const std::string& name, const std::string& otherwise);
  int Append(const std::string& name, const std::string& op, std::vector<proto::Argument> arguments,
             const Dims& dims, std::string_view dtype = kFloat32);

  std::vector<int> inputs_;
  proto::Function function_;
  VariableList variables_;
  int known_variables_ = 0;
  std::map<int, proto::Value> values_;
  int layers_ = 0;
  int last_other_id_ = kInput;  // They count down.
  absl::Status status_;
};

}  // namespace podring
