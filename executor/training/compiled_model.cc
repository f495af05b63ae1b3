#include "executor/training/compiled_model.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "executor/engine/passes/backends.h"
#include "executor/training/targets.h"
#include "models/graph/label_dims.h"

namespace podring {
namespace {

// Images that are stored as HxWxC reach the model as CxHxW. Labels that are stored so follow them
// if the loss takes that order.
int64_t InterleavedLabelChannels(const Workspace& workspace) {
  const std::vector<int64_t>& stored = workspace.data().target_dims;
  const std::vector<int64_t> taken =
      LabelDims(workspace.model().graph(), workspace.training().loss());
  if (stored.size() != 3 || stored == taken) return 1;
  return taken == std::vector{stored[2], stored[0], stored[1]} ? stored[2] : 1;
}

}  // namespace

absl::StatusOr<std::unique_ptr<CompiledModel>> CompiledModel::Create(Workspace& workspace,
                                                                     Model::Purpose purpose,
                                                                     int capacity) {
  const proto::TrainingSpec& training = workspace.training();
  if (purpose == Model::Purpose::kPrediction && !workspace.model().predicts()) {
    return absl::InvalidArgumentError(
        "the model gives only its loss; return its prediction beside that");
  }
  ABSL_ASSIGN_OR_RETURN(Model model, Model::Create(workspace.model().graph(), purpose));
  if (purpose != Model::Purpose::kPrediction) {
    ABSL_RETURN_IF_ERROR(CheckLoss(model, training.loss(), workspace.data()));
  }
  ABSL_RETURN_IF_ERROR(CheckProgramTargets(model, training.loss(), workspace.data()));
  if (PlanTotals(model).size > kMaxTotals) {
    return absl::InvalidArgumentError("the model's loss is malformed; import the model again");
  }
  const bool trains = purpose == Model::Purpose::kTraining;
  ABSL_ASSIGN_OR_RETURN(
      std::unique_ptr<Backend> backend,
      MakeBackend({.engine = training.engine(),
                   .precision = trains ? training.precision() : proto::TrainingSpec::FLOAT32,
                   .isa = workspace.resources().isa,
                   .capacity = capacity,
                   .with_programs = model.has_programs()}));
  return std::unique_ptr<CompiledModel>(
      new CompiledModel(workspace, std::move(model), std::move(backend), capacity));
}

CompiledModel::CompiledModel(Workspace& workspace, Model model, std::unique_ptr<Backend> backend,
                             int capacity)
    : workspace_(workspace),
      model_(std::move(model)),
      totals_plan_(PlanTotals(model_)),
      backend_(std::move(backend)),
      plan_(model_, *backend_, workspace.training().replicas(), workspace.arena(),
            workspace.resources().workers),
      loss_(workspace.training().loss(), plan_.output(), backend_->layout()),
      inputs_(workspace.arena().Allocate(capacity * model_.shape(0).size())),
      labels_(workspace.arena().Allocate<int32_t>(capacity)),
      targets_(workspace.arena().Allocate(capacity * workspace.data().target_size)),
      label_channels_(InterleavedLabelChannels(workspace)) {}

absl::Status CompiledModel::Forward(std::span<const Sample> samples, Pass& pass) {
  const std::span<const float> inputs = Gather(samples, std::nullopt, pass);
  return plan_.Forward(inputs, pass, stopwatch_);
}

absl::Status CompiledModel::Measure(std::span<const Sample> samples,
                                    std::optional<RandomKey> augmentation, Pass pass,
                                    std::span<double> part) {
  pass.measured = part;
  pass.only_totals = !totals_plan_.needs_layers;
  const std::span<const float> inputs = Gather(samples, augmentation, pass);
  return plan_.Forward(inputs, pass, stopwatch_);
}

std::span<const float> CompiledModel::Gather(std::span<const Sample> samples,
                                             std::optional<RandomKey> augmentation, Pass& pass) {
  const std::span<float> inputs = inputs_.first(samples.size() * model_.shape(0).size());
  workspace_.batcher().Gather(samples, augmentation, inputs.data());
  const int64_t numbers = workspace_.data().target_size;
  for (int64_t i = 0; i < std::ssize(samples); ++i) {
    labels_[i] = samples[i].label;
    float* into = targets_.data() + i * numbers;
    for (int64_t channel = 0; channel < label_channels_; ++channel) {
      for (int64_t at = channel; at < numbers; at += label_channels_)
        *into++ = samples[i].target[at];
    }
  }
  if (augmentation) {
    workspace_.batcher().MoveLabels(*augmentation, targets_.first(samples.size() * numbers));
  }
  pass.state = workspace_.state().data();
  pass.labels = labels_.first(samples.size());
  pass.targets = workspace_.training().loss().target() == proto::LossSpec::INPUT
                     ? inputs
                     : targets_.first(samples.size() * numbers);
  return inputs;
}

absl::StatusOr<Score> CompiledModel::ComputeLoss(const Pass& pass) {
  absl::StatusOr<Score> score = loss_.Run(pass);
  stopwatch_.Lap(Stopwatch::Phase::kLoss);
  return score;
}

int32_t CompiledModel::ClassOf(int sample) const {
  return PredictedClass(workspace_.training().loss().kind(), plan_.output(), backend_->layout(),
                        sample);
}

void CompiledModel::CopyOutput(int sample, float* into) const {
  const Tensor& output = plan_.output();
  const Layout layout = backend_->layout();
  const float* values = output.values + layout.Offset(output.shape, sample);
  for (int64_t i = 0; i < output.shape.size(); ++i) into[i] = values[i * layout.lanes];
}

}  // namespace podring
