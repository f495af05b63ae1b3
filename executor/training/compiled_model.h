// A workspace's model, compiled for one purpose and ready to run on batches of its data.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/transforms/batcher.h"
#include "executor/engine/loss.h"
#include "executor/engine/passes/plan.h"
#include "executor/training/workspace.h"
#include "models/graph/batch_totals.h"

namespace podring {

class CompiledModel {
 public:
  // `capacity` is the most samples that a pass will have. INVALID_ARGUMENT if the model's output,
  // the loss and the labels do not suit each other; prediction needs neither loss nor labels.
  static absl::StatusOr<std::unique_ptr<CompiledModel>> Create(Workspace& workspace,
                                                               Model::Purpose purpose, int capacity,
                                                               int tiles = 1);

  const Model& model() const { return model_; }
  Plan& plan() { return *plan_; }
  const TotalsPlan& totals_plan() const { return totals_plan_; }
  Stopwatch& stopwatch() { return stopwatch_; }

  // Gives the plan `samples`, augmented if there is a key, and fills in the pass for its Forward.
  void Gather(std::span<const Sample> samples, std::optional<RandomKey> augmentation, Pass& pass);
  // Does both, without augmentation.
  absl::Status Forward(std::span<const Sample> samples, Pass& pass);
  // Adds the samples' part of each of the loss's totals to `part`.
  absl::Status Measure(std::span<const Sample> samples, std::optional<RandomKey> augmentation,
                       Pass pass, std::span<double> part);

  // The rest follow a Forward. In training, ComputeLoss readies the plan for its Backward.
  absl::StatusOr<MetricSums> ComputeLoss(const Pass& pass);
  // These fill their spans with a sample's first output, and with what the loss compares that with.
  void ReadPrediction(int sample, std::span<float> into) const;
  void ReadTargets(int sample, std::span<float> into) const;
  void AppendOutputs(int sample, std::vector<float>& to) const;  // Each in turn.

 private:
  // Fills one of the plan's tensors, or what a built-in loss takes.
  struct Feeder {
    Batcher batcher;
    void* into;
  };

  CompiledModel(Workspace& workspace, Model model)
      : workspace_(workspace), model_(std::move(model)), totals_plan_(PlanTotals(model_)) {}

  absl::Status FeedLabels(int capacity);
  std::string Locate(int input, std::optional<int64_t> position, int sample) const;

  Workspace& workspace_;
  Model model_;
  TotalsPlan totals_plan_;
  std::optional<Plan> plan_;
  std::optional<Loss> loss_;
  Stopwatch stopwatch_;
  std::vector<Feeder> feeders_;
  std::span<const Sample> samples_;  // Of the last Gather.
  Pass::Locator locator_ = std::bind_front(&CompiledModel::Locate, this);
  std::span<int32_t> classes_;      // Empty unless labels are classes.
  const float* numbers_ = nullptr;  // Null unless a built-in loss takes them.
};

}  // namespace podring
