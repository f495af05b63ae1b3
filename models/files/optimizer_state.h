// An optimizer's state as a safetensors file. It has a tensor PARAMETER.KEY for each entry that
// torch.optim keeps of a parameter, such as "fc.weight.exp_avg" and the int64 "fc.weight.step". In
// an output folder its metadata also holds a Continuation, as JSON.
#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/cord.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "models/files/safetensors_format.h"
#include "proto/model.pb.h"

namespace podring {

// The keys of an optimizer's running mean of the gradient, and of its square.
std::string_view MeanKey(proto::OptimizerSpec::Kind kind);
std::string_view SquareKey(proto::OptimizerSpec::Kind kind);

class OptimizerState {
 public:
  // No bytes are an empty state. A fault is a one-line INVALID_ARGUMENT.
  static absl::StatusOr<OptimizerState> Parse(const absl::Cord& bytes);
  absl::Cord Serialize() const;
  absl::Cord SerializeTensors() const { return safetensors::Serialize({.tensors = tensors_}); }

  bool empty() const { return tensors_.empty(); }
  const proto::Continuation& continuation() const { return continuation_; }
  proto::Continuation& continuation() { return continuation_; }

  // Null if there is none.
  const safetensors::Tensor* Find(const std::string& parameter, std::string_view key) const;
  void Add(const std::string& parameter, std::string_view key, safetensors::Tensor tensor);

  // By parameter. They differ if one was frozen for a time.
  std::map<std::string, int64_t> Steps() const;
  void SetSteps(const std::string& parameter, int64_t steps);

  // Takes the entries that it lacks, which are those of parameters that it did not train.
  void KeepRestOf(const OptimizerState& earlier);
  void ClearTensors() { tensors_.clear(); }

 private:
  safetensors::Tensors tensors_;
  proto::Continuation continuation_;
};

}  // namespace podring
