// Runs the calls of proto/graph.proto through LibTorch's operator registry.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/random.h"
#include "proto/graph.pb.h"

namespace torch::jit {
struct Operator;
}

namespace podring::libtorch {

// What the calls of one run read and write.
struct Frame {
  int64_t batch = 0;
  int64_t first_sample = 0;  // Its place in the replica's batch, if this is a slice of that.
  int64_t whole_batch = 0;   // The samples of all replicas, or 0 if `batch` is all.
  std::unordered_map<int, c10::IValue> values;
  std::unordered_map<std::string, at::Tensor> variables;
};

// A call, bound to its operator. Faults are thrown as one line that names the call.
class Operation {
 public:
  // The call is complete, and outlives the operation.
  explicit Operation(const proto::Call& call);

  const proto::Call& call() const { return *call_; }
  const c10::FunctionSchema& schema() const;
  // Whether the shapes of its results may depend on the values that it is given.
  bool has_dynamic_shape() const;

  std::vector<c10::IValue> Arguments(const Frame& frame) const;
  // A call that is marked as random draws from a child of `key`. Threads may run different frames
  // at once.
  void Run(Frame& frame, RandomKey key) const;

 private:
  const proto::Call* call_;
  std::shared_ptr<torch::jit::Operator> operator_;
  std::vector<std::optional<c10::IValue>> constants_;  // By argument.
};

// Gives the call one named argument for each of its schema's.
void CompleteCall(proto::Call& call);

// Of a value that holds no tensor.
proto::Argument ToArgument(const c10::IValue& value);

// The items of lists, and each other value.
std::vector<c10::IValue> Unpacked(c10::ArrayRef<c10::IValue> values);

// LibTorch's messages run on for many lines.
std::string OneLine(const std::exception& error);

}  // namespace podring::libtorch
