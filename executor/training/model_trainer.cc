#include "executor/training/model_trainer.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "executor/collective/all_gather.h"
#include "executor/training/scorer.h"
#include "executor/training/step_trace.h"
#include "executor/training/train_step.h"

namespace podring {
namespace {

// Constants and buffers may be infinite by design, as a mask is.
bool ParametersAreFinite(const Model& model, std::span<const float> state) {
  return std::ranges::all_of(model.variables(), [&](const Variable& variable) {
    return !variable.trained() ||
           std::ranges::all_of(state.subspan(variable.range.begin, variable.range.size()),
                               [](float value) { return std::isfinite(value); });
  });
}

// None if there is no validation split.
absl::StatusOr<std::optional<Scorer>> ValidationScorer(Workspace& workspace) {
  const proto::Selection& selection = workspace.training().selection();
  const bool selects = selection.keep_best() || selection.patience() > 0;
  if (workspace.data().validation->size() == 0) {
    if (!selects) return std::nullopt;
    return absl::InvalidArgumentError(
        "--keep-best and --patience need --validation-split or --validation-data; add one");
  }
  ABSL_ASSIGN_OR_RETURN(Scorer scorer, Scorer::Create(workspace, workspace.training().replicas()));
  if (selects && selection.monitor() == proto::Selection::ACCURACY && !scorer.classifies()) {
    return absl::InvalidArgumentError(
        "the model predicts no classes, so it has no accuracy to follow; pass --monitor loss");
  }
  return scorer;
}

class ModelTrainer final : public Trainer {
 public:
  absl::Status Build(const proto::Fit& command, const LoadedData& data,
                     const Resources& resources) {
    ABSL_ASSIGN_OR_RETURN(workspace_,
                          Workspace::Create(command.graph(), command.training(), data, resources));
    ABSL_ASSIGN_OR_RETURN(scorer_, ValidationScorer(*workspace_));
    ABSL_ASSIGN_OR_RETURN(train_step_, TrainStep::Create(*workspace_));
    traced_ = {.begin = command.trace_begin(), .end = command.trace_end()};
    arrays_ = train_step_->moments();
    arrays_.insert(arrays_.begin(), workspace_->state());
    if (command.training().selection().keep_best()) {
      // What follows the parameters is fixed.
      arrays_.push_back(workspace_->arena().Allocate(workspace_->model().parameters().end));
    }
    // Room for a checkpoint that is being written, and for the next.
    workspace_->arena().Reserve(2 * BytesIn(arrays_));
    ABSL_RETURN_IF_ERROR(workspace_->Load(command.state(), train_step_->bytes_per_replica()));
    workspace_->arena().Touch();
    return absl::OkStatus();
  }

  const EpochPlan& epoch_plan() const override { return train_step_->epoch_plan(); }
  bool validates() const override { return scorer_.has_value(); }
  int most_replicas() const override {
    return static_cast<int>(
        std::min<int64_t>(workspace_->spare_bytes() / train_step_->bytes_per_replica(),
                          workspace_->training().replicas()));
  }
  FloatArrays arrays() override { return arrays_; }

  void Place(const Ring& ring) override {
    ring_ = ring;
    train_step_->Place(ring);
  }

  absl::StatusOr<Outcome> Step(int64_t step, int signal) override {
    if (!traced_.contains(step)) return train_step_->Step(step, signal);
    CompiledModel& compiled = train_step_->compiled();
    compiled.stopwatch().Start();
    absl::StatusOr<Outcome> outcome = train_step_->Step(step, signal);
    compiled.stopwatch().Stop();
    if (outcome.ok()) outcome->trace = TraceOfLaps(compiled);
    return outcome;
  }

  absl::StatusOr<proto::Totals> Validate(Barrier barrier) override {
    const Placement& placement = ring_.placement;
    const Split& split = *workspace_->data().validation;
    const auto go_on = [&] { return barrier.Poll(); };
    ABSL_RETURN_IF_ERROR(scorer_->Prepare(split, go_on));
    std::vector<MetricSums> tallies(placement.replicas);
    for (int64_t replica = placement.hosted().begin; replica < placement.hosted().end; ++replica) {
      ABSL_ASSIGN_OR_RETURN(tallies[replica],
                            scorer_->Run(split, replica, placement.replicas, nullptr, go_on));
    }
    ABSL_RETURN_IF_ERROR(barrier.Wait());
    ABSL_RETURN_IF_ERROR(
        AllGather(ring_, std::span(tallies), [&](int rank) { return placement.Hosted(rank); }));
    MetricSums total;
    for (const MetricSums& tally : tallies) total += tally;
    return total.ToProto();
  }

  bool WeightsAreFinite() const override {
    return ParametersAreFinite(workspace_->model(), workspace_->state());
  }

  void KeepAsBest() override {
    std::copy_n(workspace_->state().begin(), arrays_.back().size(), arrays_.back().begin());
  }

  absl::StatusOr<proto::Fitted> Result(bool kept, int64_t steps) override {
    std::vector<float> state(workspace_->state().begin(), workspace_->state().end());
    if (kept) std::ranges::copy(arrays_.back(), state.begin());
    // No later loss is left to show that the last update overflowed.
    if (!ParametersAreFinite(workspace_->model(), state)) {
      return absl::AbortedError(
          absl::StrCat("the weights became NaN or infinite by step ", steps, "; try a lower --lr"));
    }
    proto::Fitted fitted;
    fitted.set_state(state.data(), state.size() * sizeof(float));
    fitted.set_state_steps(steps);
    fitted.mutable_normalizations()->Assign(workspace_->normalizations().begin(),
                                            workspace_->normalizations().end());
    return fitted;
  }

 private:
  std::unique_ptr<Workspace> workspace_;
  std::optional<Scorer> scorer_;
  std::unique_ptr<TrainStep> train_step_;
  std::vector<std::span<float>> arrays_;
  Range traced_;  // Steps.
  Ring ring_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Trainer>> NewModelTrainer(const proto::Fit& command,
                                                         const LoadedData& data,
                                                         const Resources& resources) {
  auto trainer = std::make_unique<ModelTrainer>();
  ABSL_RETURN_IF_ERROR(trainer->Build(command, data, resources));
  return trainer;
}

}  // namespace podring
