#include "executor/training/model_trainer.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "executor/collective/all_gather.h"
#include "executor/training/moments.h"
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
absl::StatusOr<std::optional<Scorer>> ValidationScorer(Workspace& workspace,
                                                       std::span<const int> metrics) {
  const proto::Selection& selection = workspace.training().selection();
  if (workspace.data().validation->size() == 0) {
    if (!MonitoredBy(selection)) return std::nullopt;
    return absl::InvalidArgumentError(
        "--monitor needs --validation-split or --validation-data; add one");
  }
  return Scorer::Create(workspace, workspace.training().replicas(), metrics,
                        MonitoredBy(selection));
}

// No epoch could be told from another.
absl::Status CheckMonitored(const proto::Selection& selection, const proto::Totals& scores) {
  const auto metric =
      std::ranges::find(scores.metrics(), selection.monitor(), &proto::Metric::kind);
  if (!MonitoredBy(selection) || metric == scores.metrics().end() || !std::isnan(metric->value()) ||
      !std::isfinite(scores.loss_sum())) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the validation split has no ", MetricName(metric->kind()),
                   ", since its labels are not of two or more classes; change it, or --monitor"));
}

class ModelTrainer final : public Trainer {
 public:
  // Sets memory aside without touching it.
  absl::Status Compile(const proto::Fit& command, const LoadedData& data,
                       const Resources& resources) {
    ABSL_ASSIGN_OR_RETURN(workspace_,
                          Workspace::Create(command.graph(), command.training(), data, resources));
    ABSL_ASSIGN_OR_RETURN(scorer_, ValidationScorer(*workspace_, command.metrics()));
    ABSL_ASSIGN_OR_RETURN(const OptimizerState earlier, OptimizerStateIn(command));
    ABSL_ASSIGN_OR_RETURN(train_step_, TrainStep::Create(*workspace_, earlier.Steps()));
    traced_ = {.begin = command.trace_begin(), .end = command.trace_end()};
    Optimizer& optimizer = train_step_->optimizer();
    // What follows the parameters is fixed.
    if (command.training().selection().keep_best()) {
      best_ = workspace_->arena().Allocate(workspace_->model().parameters().end);
    }
    arrays_ = optimizer.moments();
    arrays_.insert(arrays_.begin(), workspace_->state());
    for (const std::span<float> more : {best_, tables().stamps()}) {
      if (!more.empty()) arrays_.push_back(more);
    }
    // Room for a checkpoint that is being written, and for the next.
    workspace_->arena().Reserve(2 * std::min(BytesIn(arrays_), kMostUnspooledBytes));
    return absl::OkStatus();
  }

  int64_t BytesToHost(int replicas) const {
    return workspace_->arena().allocated_bytes() + train_step_->bytes_for_exchange() +
           replicas * train_step_->bytes_per_replica();
  }

  absl::Status Start(const proto::Fit& command) {
    ABSL_RETURN_IF_ERROR(
        workspace_->Load(command.state().Subcord(0, workspace_->state().size_bytes())));
    workspace_->arena().Touch();
    train_step_->optimizer().Reset();
    tables().Seek(0, /*has_stamps=*/false);
    ABSL_ASSIGN_OR_RETURN(const OptimizerState earlier, OptimizerStateIn(command));
    return LoadMoments(earlier, workspace_->model(), train_step_->optimizer());
  }

  const EpochPlan& epoch_plan() const override { return train_step_->epoch_plan(); }
  bool validates() const override { return scorer_.has_value(); }
  int most_replicas() const override {
    return static_cast<int>(
        std::min<int64_t>((workspace_->spare_bytes() - train_step_->bytes_for_exchange()) /
                              train_step_->bytes_per_replica(),
                          workspace_->training().replicas()));
  }
  FloatArrays arrays() override { return arrays_; }
  RateChanges& rates() override { return train_step_->optimizer().rates(); }
  std::vector<double> RateFactorsAt(int64_t step) const override {
    return train_step_->optimizer().FactorsAt(step);
  }

  absl::Status Adopt(const Checkpoint& checkpoint, const proto::JobIdentity& job) override {
    const bool stamped = !tables().stamps().empty();
    const bool has_stamps = stamped && checkpoint.header.array_floats_size() == std::ssize(arrays_);
    ABSL_RETURN_IF_ERROR(checkpoint.CopyTo(arrays().first(arrays_.size() - (stamped ? 1 : 0)), job,
                                           has_stamps ? tables().stamps() : std::span<float>()));
    tables().Seek(checkpoint.header.train_state().latest().steps(), has_stamps);
    return absl::OkStatus();
  }

  void Place(const ProcessGroup& group) override {
    group_ = group;
    train_step_->Place(group);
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
    const Placement& placement = group_.placement;
    const Split& split = *workspace_->data().validation;
    const auto go_on = [&] { return barrier.Poll(); };
    ABSL_RETURN_IF_ERROR(scorer_->Prepare(split, go_on));
    ABSL_ASSIGN_OR_RETURN(const proto::Tally own,
                          scorer_->Run(split, placement.hosted(), placement.replicas, go_on));
    ABSL_RETURN_IF_ERROR(barrier.Wait());
    ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> parts,
                          GatherBytes(group_, own.SerializeAsString()));
    proto::Tally whole;
    for (const std::string& part : parts) {
      if (!whole.MergeFromString(part))
        return absl::DataLossError("an executor's scores are damaged");
    }
    proto::Totals scores = scorer_->Summarize(whole).totals;
    ABSL_RETURN_IF_ERROR(CheckMonitored(workspace_->training().selection(), scores));
    return scores;
  }

  bool WeightsAreFinite() const override {
    return ParametersAreFinite(workspace_->model(), workspace_->state());
  }

  void KeepAsBest() override { CopyCurrent({.end = std::ssize(best_)}, best_.data()); }

  absl::StatusOr<proto::Fitted> Result(bool kept, int64_t steps) override {
    // No later loss is left to show that the last update overflowed.
    if (!ParametersAreFinite(workspace_->model(), kept ? best_ : workspace_->state())) {
      return absl::AbortedError(
          absl::StrCat("the weights became NaN or infinite by step ", steps, "; try a lower --lr"));
    }
    proto::Fitted fitted;
    ABSL_ASSIGN_OR_RETURN(absl::Cord state, FinalState(kept ? best_ : std::span<float>()));
    // The best weights may have outlived a divergence, which the moments have not.
    if (WeightsAreFinite()) {
      ABSL_ASSIGN_OR_RETURN(const OptimizerState moments,
                            CopyMoments(workspace_->model(), train_step_->optimizer(), steps));
      state.Append(moments.SerializeTensors());
    }
    fitted.set_state(state);
    fitted.mutable_normalizations()->Assign(workspace_->normalizations().begin(),
                                            workspace_->normalizations().end());
    return fitted;
  }

 private:
  TableOptimizer& tables() const { return train_step_->optimizer().tables(); }

  absl::StatusOr<OptimizerState> OptimizerStateIn(const proto::Fit& command) const {
    return OptimizerState::Parse(
        command.state().Subcord(workspace_->state().size_bytes(), command.state().size()));
  }

  void CopyCurrent(Range range, float* into) const {
    std::copy_n(workspace_->state().begin() + range.begin, range.size(), into);
    tables().CatchUpCopy(range, into);
  }

  // The present state, but for its `start`.
  absl::StatusOr<absl::Cord> FinalState(std::span<const float> start) const {
    const int64_t size = std::ssize(workspace_->state());
    Spool spool;
    const auto append = [&](std::span<const float> floats) {
      spool.Append({reinterpret_cast<const char*>(floats.data()), floats.size_bytes()});
    };
    append(start);
    std::vector<float> piece;
    for (int64_t first = std::ssize(start); first < size; first += std::ssize(piece)) {
      piece.resize(std::min<int64_t>(kPieceBytes / sizeof(float), size - first));
      CopyCurrent({.begin = first, .end = first + std::ssize(piece)}, piece.data());
      append(piece);
    }
    return spool.Finish();
  }

  std::unique_ptr<Workspace> workspace_;
  std::optional<Scorer> scorer_;
  std::unique_ptr<TrainStep> train_step_;
  std::span<float> best_;
  std::vector<std::span<float>> arrays_;
  Range traced_;  // Steps.
  ProcessGroup group_;
};

// By bisection, among the multiples of the replicas below the job's batch size. 0 if none fits.
int64_t BatchThatFits(proto::Fit command, const LoadedData& data, const Resources& resources,
                      int hosted) {
  const int replicas = command.training().replicas();
  const int64_t batch = std::min<int64_t>(command.training().batch_size(), data.train->size());
  // Samples in a replica's slice.
  int64_t fitting = 0;
  int64_t too_many = CeilDiv(batch, replicas);
  while (too_many - fitting > 1) {
    const int64_t slice = std::midpoint(fitting, too_many);
    command.mutable_training()->set_batch_size(static_cast<int>(slice * replicas));
    ModelTrainer trial;
    const bool fits = trial.Compile(command, data, resources).ok() &&
                      trial.BytesToHost(hosted) <= resources.memory_bytes;
    (fits ? fitting : too_many) = slice;
  }
  return fitting * replicas;
}

absl::Status MemoryRefusal(const ModelTrainer& trainer, const proto::Fit& command,
                           const LoadedData& data, const Resources& resources, int hosted) {
  const int room = trainer.most_replicas();
  const std::string cause =
      room > 0 ? absl::StrFormat("an executor has memory for %d of the %d replicas", room,
                                 command.training().replicas())
               : absl::StrFormat(
                     "the model needs %d MiB on an executor that has %d MiB left after the data",
                     CeilDiv(trainer.BytesToHost(1), 1 << 20), resources.memory_bytes >> 20);
  const std::string_view raise =
      room > 0 ? "raise --executor-memory or --num-executors" : "raise --executor-memory";
  const int64_t batch = BatchThatFits(command, data, resources, hosted);
  return MemoryShortage(
      batch > 0 ? absl::StrCat(cause, "; --batch-size ", batch, " would fit, or else ", raise)
                : absl::StrCat(cause, "; no --batch-size would fit, so ", raise));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Trainer>> NewModelTrainer(const proto::Fit& command,
                                                         const LoadedData& data,
                                                         const Resources& resources, int hosted) {
  auto trainer = std::make_unique<ModelTrainer>();
  ABSL_RETURN_IF_ERROR(trainer->Compile(command, data, resources));
  if (trainer->BytesToHost(hosted) > resources.memory_bytes) {
    return MemoryRefusal(*trainer, command, data, resources, hosted);
  }
  ABSL_RETURN_IF_ERROR(trainer->Start(command));
  return trainer;
}

}  // namespace podring
