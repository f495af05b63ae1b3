#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <span>

#include "executor/engine/loss.h"
#include "executor/engine/passes/plan.h"
#include "executor/training/workspace.h"
#include "models/graph/batch_totals.h"

namespace podring {

// A workspace's model, compiled for one purpose and ready to run on batches of its data.
class CompiledModel {
 public:
  // `capacity` is the most samples that a pass will have. INVALID_ARGUMENT if the model's output,
  // the loss and the labels do not suit each other; prediction needs neither loss nor labels.
  static absl::StatusOr<std::unique_ptr<CompiledModel>> Create(Workspace& workspace,
                                                               Model::Purpose purpose,
                                                               int capacity);

  const Model& model() const { return model_; }
  Plan& plan() { return plan_; }
  const TotalsPlan& totals_plan() const { return totals_plan_; }
  Stopwatch& stopwatch() { return stopwatch_; }

  // Gathers `samples`, augmented if there is a key, and fills in the pass's state and targets.
  // The result is for the plan's Forward.
  std::span<const float> Gather(std::span<const Sample> samples,
                                std::optional<RandomKey> augmentation, Pass& pass);
  // Does both, without augmentation.
  absl::Status Forward(std::span<const Sample> samples, Pass& pass);
  // Adds the samples' part of each of the loss's totals to `part`.
  absl::Status Measure(std::span<const Sample> samples, std::optional<RandomKey> augmentation,
                       Pass pass, std::span<double> part);

  // The rest follow a Forward. In training, ComputeLoss readies the plan for its Backward.
  absl::StatusOr<Score> ComputeLoss(const Pass& pass);
  int32_t ClassOf(int sample) const;
  void CopyOutput(int sample, float* into) const;

 private:
  CompiledModel(Workspace& workspace, Model model, std::unique_ptr<Backend> backend, int capacity);

  Workspace& workspace_;
  Model model_;
  TotalsPlan totals_plan_;
  std::unique_ptr<Backend> backend_;
  Plan plan_;
  Loss loss_;
  Stopwatch stopwatch_;
  std::span<float> inputs_;
  std::span<int32_t> labels_;
  std::span<float> targets_;
  int64_t label_channels_;  // Above 1 if each pixel's are stored together, but taken apart.
};

}  // namespace podring
