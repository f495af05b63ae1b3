#include "executor/training/targets.h"

#include <absl/strings/str_format.h>

#include "models/graph/program.h"

namespace podring {
namespace {

using proto::LossSpec;

absl::Status CheckTargetSize(int64_t wanted, const LossSpec& loss, const LoadedData& data) {
  const bool input = loss.target() == LossSpec::INPUT;
  int64_t given = input ? data.shape.size() : data.target_size;
  if (loss.target() == LossSpec::CLASS) given = 1;
  if (given == wanted) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the loss needs a target of size %d, but each %s is of size %d; change the model or --target",
      wanted, input ? "input" : "label", given));
}

}  // namespace

absl::Status CheckLoss(const Model& model, const LossSpec& loss, const LoadedData& data) {
  if (model.has_own_loss() != (loss.kind() == LossSpec::MODEL)) {
    return absl::InvalidArgumentError(model.has_own_loss()
                                          ? "the model has a loss of its own; leave out --loss"
                                          : "the model has no loss of its own; change --loss");
  }
  if (model.has_own_loss()) return absl::OkStatus();

  const int64_t outputs = model.shape(model.num_nodes()).size();
  const bool categorical = loss.kind() == LossSpec::CROSS_ENTROPY || loss.kind() == LossSpec::NLL;
  if (loss.target() != LossSpec::CLASS) {
    if (!categorical) return CheckTargetSize(outputs, loss, data);
    return absl::InvalidArgumentError(
        "cross-entropy and nll compare with classes; use --target class or another --loss");
  }
  const int64_t classes = outputs == 1 && !categorical ? 2 : outputs;
  if (classes < data.classes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the model is for %d classes, but the data has %d; use data of the kind "
                        "that the model was made for",
                        classes, data.classes));
  }
  if (!loss.class_weights().empty() && loss.class_weights_size() != outputs) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--class-weights has %d weights, but the model has %d classes; give one for each",
        loss.class_weights_size(), outputs));
  }
  return absl::OkStatus();
}

std::optional<int64_t> ProgramTargetSize(const Model& model) {
  for (const proto::Node& node : model.nodes()) {
    if (node.program().has_target()) return CountOf(DimsAt(node.program().target(), 1));
  }
  return std::nullopt;
}

absl::Status CheckProgramTargets(const Model& model, const LossSpec& loss, const LoadedData& data) {
  const std::optional<int64_t> size = ProgramTargetSize(model);
  return size ? CheckTargetSize(*size, loss, data) : absl::OkStatus();
}

}  // namespace podring
