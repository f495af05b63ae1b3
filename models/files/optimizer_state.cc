#include "models/files/optimizer_state.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <google/protobuf/json/json.h>

#include <utility>

#include "common/os/spool.h"
#include "common/range.h"
#include "models/graph/calls.h"
#include "models/graph/parameter_groups.h"

namespace podring {
namespace {

constexpr const char* kStateVersionKey = "podring_format_version";
constexpr const char* kStateVersion = "1";
constexpr const char* kContinuationKey = "podring_continuation";
constexpr std::string_view kStepSuffix = ".step";

// Far beyond any training, and small enough that adding to it cannot overflow.
constexpr int64_t kMostEarlierSteps = int64_t{1} << 60;
constexpr int32_t kMostEarlierEpochs = 1 << 30;

int64_t CountIn(const safetensors::Tensor& tensor) {
  int64_t steps = -1;
  if (tensor.dtype == kInt64 && tensor.data.size() == sizeof(steps)) CopyBytes(tensor.data, &steps);
  return steps;
}

}  // namespace

std::string_view MeanKey(proto::OptimizerSpec::Kind kind) {
  return IsAdam(kind) ? "exp_avg" : "momentum_buffer";
}

std::string_view SquareKey(proto::OptimizerSpec::Kind kind) {
  return IsAdam(kind) ? "exp_avg_sq" : kind == proto::OptimizerSpec::ADAGRAD ? "sum" : "square_avg";
}

absl::StatusOr<OptimizerState> OptimizerState::Parse(const absl::Cord& bytes) {
  OptimizerState state;
  if (bytes.empty()) return state;
  ABSL_ASSIGN_OR_RETURN(safetensors::File file, safetensors::Parse(bytes));
  if (file.metadata.try_emplace(kStateVersionKey, kStateVersion).first->second != kStateVersion)
    return absl::InvalidArgumentError("is of a newer format; use a newer podring");
  const auto damaged = [] { return absl::InvalidArgumentError("is damaged; copy it again"); };
  proto::Continuation& record = state.continuation_;
  const std::string& json = file.metadata.try_emplace(kContinuationKey, "{}").first->second;
  if (!google::protobuf::json::JsonStringToMessage(json, &record, {.ignore_unknown_fields = true})
           .ok() ||
      !Range{.end = kMostEarlierSteps}.contains(record.steps()) ||
      !Range{.end = kMostEarlierEpochs}.contains(record.epochs())) {
    return damaged();
  }
  for (const auto& [name, tensor] : file.tensors) {
    if (name.ends_with(kStepSuffix) && !Range{.end = kMostEarlierSteps}.contains(CountIn(tensor)))
      return damaged();
  }
  state.tensors_ = std::move(file.tensors);
  return state;
}

absl::Cord OptimizerState::Serialize() const {
  safetensors::File file = {.metadata = {{"format", "pt"}, {kStateVersionKey, kStateVersion}},
                            .tensors = tensors_};
  google::protobuf::json::MessageToJsonString(continuation_, &file.metadata[kContinuationKey],
                                              {.preserve_proto_field_names = true})
      .IgnoreError();  // It has no text that could be malformed.
  return safetensors::Serialize(file);
}

const safetensors::Tensor* OptimizerState::Find(const std::string& parameter,
                                                std::string_view key) const {
  const auto found = tensors_.find(absl::StrCat(parameter, ".", key));
  return found == tensors_.end() ? nullptr : &found->second;
}

void OptimizerState::Add(const std::string& parameter, std::string_view key,
                         safetensors::Tensor tensor) {
  tensors_[absl::StrCat(parameter, ".", key)] = std::move(tensor);
}

std::map<std::string, int64_t> OptimizerState::Steps() const {
  std::map<std::string, int64_t> steps;
  for (const auto& [name, tensor] : tensors_) {
    if (name.ends_with(kStepSuffix))
      steps.emplace(absl::StripSuffix(name, kStepSuffix), CountIn(tensor));
  }
  return steps;
}

void OptimizerState::SetSteps(const std::string& parameter, int64_t steps) {
  tensors_[absl::StrCat(parameter, kStepSuffix)] = {
      .dtype = std::string(kInt64),
      .data = absl::Cord(std::string_view(reinterpret_cast<const char*>(&steps), sizeof(steps)))};
}

void OptimizerState::KeepRestOf(const OptimizerState& earlier) {
  tensors_.insert(earlier.tensors_.begin(), earlier.tensors_.end());
}

}  // namespace podring
