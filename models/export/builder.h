// Writes an ONNX graph, one operator at a time.
#pragma once

#include <absl/types/span.h>

#include <cstdint>
#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "models/export/onnx.pb.h"
#include "models/graph/model.h"
#include "models/graph/weights.h"

namespace podring::onnx {

inline constexpr int kOpset = 18;
inline constexpr int kIrVersion = 8;  // The oldest that has this opset.

// Why something has no ONNX form. Export() catches it.
class Refusal : public std::runtime_error {
  using runtime_error::runtime_error;
};

void Require(bool holds, std::string_view otherwise);

// By ONNX's numbers.
enum class Dtype : uint8_t {
  kFloat = 1,
  kUint8 = 2,
  kInt8 = 3,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kString = 8,
  kBool = 9,
  kDouble = 11,
};

// From the name that safetensors gives it.
Dtype DtypeNamed(std::string_view name);

inline bool IsReal(Dtype dtype) { return dtype == Dtype::kFloat || dtype == Dtype::kDouble; }

// As proto::Size.
struct Size {
  int64_t fixed = 0;
  int64_t per_sample = 0;

  // Refuses one that depends on the batch.
  int64_t Fixed() const;

  friend bool operator==(const Size&, const Size&) = default;
};
inline constexpr Size kBatch = {.per_sample = 1};

using Dims = std::vector<Size>;
using Ints = std::vector<int64_t>;

Dims FixedDims(absl::Span<const int64_t> dims);
Dims BatchDims(absl::Span<const int64_t> sample_dims);

// From `first` up to but without `end`.
Ints Sequence(int64_t first, int64_t end);

struct Tensor {
  std::string name;  // Empty for an optional input that is left out.
  Dtype dtype = Dtype::kFloat;
  // Known for a call's arguments. An operator's output has none.
  Dims dims;

  int64_t rank() const { return std::ssize(dims); }
};
using Tensors = std::vector<Tensor>;

// A number takes the type of the operator's other inputs. Ints are a vector of int64.
using Input = std::variant<Tensor, double, Ints>;
using Inputs = std::vector<Input>;

struct Attribute {
  std::string_view name;
  std::variant<int64_t, double, std::string, Ints, std::vector<std::string>> value;
};
using Attributes = std::vector<Attribute>;

class Builder {
 public:
  Builder(const Model& model, const Weights& weights);

  // The first comes before any operator. Its name changes if it is taken.
  Tensor AddInput(std::string_view name, Dtype dtype, const Ints& sample_dims);
  // Later operators are named after this layer.
  void set_scope(std::string_view scope) { scope_ = scope; }

  // A type may begin with its domain and "::".
  Tensor Op(std::string_view type, const Inputs& inputs, const Attributes& attributes = {});
  Tensors Op(int outputs, std::string_view type, const Inputs& inputs,
             const Attributes& attributes = {});

  // Each is stored once, under its own name.
  Tensor Variable(const std::string& name);

  Tensor Scalar(double value, Dtype dtype);
  Tensor Scalar(Size value, Dtype dtype);
  Tensor Floats(const std::vector<float>& values, const Ints& dims);
  Tensor Indices(const Ints& values, const Ints& dims);
  // A vector of int64, which the graph computes if any size depends on the batch.
  Tensor Sizes(const Dims& sizes);
  // From 0 up to but without `count`.
  Tensor Range(Size count);

  // These two add no operator if they would change nothing.
  Tensor Cast(const Tensor& x, Dtype dtype);
  Tensor Reshape(const Tensor& x, const Dims& dims);

  Tensor Expand(const Tensor& x, const Dims& dims);
  Tensor Transpose(const Tensor& x, const Ints& order);
  Tensor Slice(const Tensor& x, int64_t axis, Size start, Size end, int64_t step = 1);
  Tensor Concat(const Tensors& parts, int64_t axis);

  // `outputs` are the prediction's. Drops what they do not need.
  format::Graph Finish(const Tensors& outputs) &&;

 private:
  std::string NewName(std::string_view wanted);
  Tensor Store(std::string_view name, Dtype dtype, const Ints& dims, std::string_view bytes);
  template <typename Number>
  Tensor Constant(Dtype dtype, const std::vector<Number>& values, const Ints& dims);

  const Model& model_;
  const Weights& weights_;
  format::Graph graph_;
  Tensors inputs_;
  std::vector<std::string> output_names_;
  Tensor batch_size_;
  std::string scope_;
  std::set<std::string> names_;
  std::map<std::string, Tensor> variables_;
};

}  // namespace podring::onnx
