#include "driver/fit.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "data/sampler.h"
#include "data/storage/storage.h"
#include "driver/job_spec.h"
#include "models/safetensors.h"
#include "models/zoo.h"

namespace podring {
namespace {

// The largest state, and as much again for the header and the counters.
constexpr int64_t kMaxWeightsFileBytes = 2 * kMaxStateFloats * sizeof(float);

// Turns the sums that rank 0 reports into running figures.
class ProgressTracker {
 public:
  explicit ProgressTracker(const Schedule& schedule)
      : progress_{.total_steps = schedule.steps(),
                  .total_epochs = static_cast<int>(schedule.epoch(schedule.steps() - 1)) + 1} {}

  const Progress& Add(const proto::Progress& report) {
    if (report.epoch() != progress_.epoch) {
      epoch_samples_ = 0;
      epoch_loss_sum_ = 0;
    }
    epoch_samples_ += report.samples();
    epoch_loss_sum_ += report.loss_sum();
    progress_.step = report.step();
    progress_.epoch = report.epoch();
    progress_.epoch_ended = report.epoch_ended();
    progress_.samples += report.samples();
    progress_.seconds = report.seconds();
    progress_.recent_loss = report.loss_sum() / report.samples();
    progress_.epoch_loss = epoch_loss_sum_ / epoch_samples_;
    return progress_;
  }

  const Progress& progress() const { return progress_; }

 private:
  Progress progress_;
  int64_t epoch_samples_ = 0;
  double epoch_loss_sum_ = 0;
};

std::string StateBytes(const Weights& weights) {
  return {reinterpret_cast<const char*>(weights.state.data()),
          weights.state.size() * sizeof(float)};
}

absl::StatusOr<Weights> StartingWeights(const Model& model, const FitRequest& request) {
  if (!request.init_weights.has_value()) {
    return InitialWeights(model, request.spec.training().seed());
  }
  absl::StatusOr<Weights> weights = ParseSafetensors(*request.init_weights, model);
  if (weights.ok()) return weights;
  return absl::InvalidArgumentError(absl::StrCat("--init-weights ", request.spec.init_weights(),
                                                 ": ", weights.status().message()));
}

}  // namespace

absl::StatusOr<FitRequest> MakeFitRequest(const ContextOptions& context,
                                          const FitOptions& options) {
  FitRequest request{.on_progress = options.on_progress, .made = absl::Now()};
  ABSL_ASSIGN_OR_RETURN(request.spec, MakeJobSpec(context, options));
  if (!options.init_weights.empty()) {
    absl::StatusOr<std::string> bytes =
        storage::ReadFile(options.init_weights, kMaxWeightsFileBytes);
    if (!bytes.ok()) {
      return absl::InvalidArgumentError(absl::StrCat("--init-weights: ", bytes.status().message()));
    }
    request.init_weights = *std::move(bytes);
  }
  return request;
}

absl::StatusOr<FitRecord> RunFit(Coordinator& coordinator, const FitRequest& request) {
  const proto::JobSpec& spec = request.spec;
  ABSL_ASSIGN_OR_RETURN(const proto::DataInfo data, coordinator.LoadData(spec.data()));
  ABSL_ASSIGN_OR_RETURN(Model model,
                        ZooModel(spec.model(), Shape::FromProto(data.shape()), data.classes()));
  ABSL_ASSIGN_OR_RETURN(Weights weights, StartingWeights(model, request));

  proto::Fit fit;
  *fit.mutable_graph() = model.graph();
  *fit.mutable_training() = spec.training();
  fit.set_state(StateBytes(weights));
  ProgressTracker tracker(Schedule(spec.training(), data.train_samples()));
  std::vector<Progress> history;
  const auto on_progress = [&](const proto::Progress& report) {
    // Not before the first step, so that a refusal is the only line.
    if (history.empty()) {
      for (const std::string& note : data.notes()) spdlog::info("{}", note);
    }
    history.push_back(tracker.Add(report));
    if (request.on_progress) request.on_progress(history.back());
  };
  ABSL_ASSIGN_OR_RETURN(const proto::Fitted fitted, coordinator.Fit(std::move(fit), on_progress));

  std::memcpy(weights.state.data(), fitted.state().data(), fitted.state().size());
  CountSteps(model, fitted.steps(), weights);
  return FitRecord{.spec = spec,
                   .ring = coordinator.ring(),
                   .data = data,
                   .model = std::move(model),
                   .weights = std::move(weights),
                   .normalization = fitted.normalization(),
                   .summary = {.steps = fitted.steps(),
                               .samples = fitted.samples(),
                               .loss = tracker.progress().epoch_loss,
                               .seconds = fitted.seconds(),
                               .threads = coordinator.ring().threads},
                   .history = std::move(history),
                   .requested = request.made,
                   .first_step = absl::FromUnixMicros(fitted.started_unix_micros()),
                   .finished = absl::Now()};
}

absl::StatusOr<Evaluation> RunEvaluation(Coordinator& coordinator, const FitRecord& record,
                                         const proto::DataSpec& dataset) {
  const absl::Time start = absl::Now();
  ABSL_ASSIGN_OR_RETURN(const proto::DataInfo data, coordinator.LoadData(dataset));
  if (data.floats() != record.data.floats()) {
    return storage::BadFile(dataset.uri(),
                            data.floats()
                                ? "has floats, but the model was trained on bytes; give it bytes"
                                : "has only bytes, which are scaled, but the model was trained on "
                                  "floats; give it floats");
  }
  if (data.test_samples() == 0) {
    constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
    return Evaluation{.loss = kNan, .accuracy = kNan};
  }

  proto::Evaluate evaluate;
  *evaluate.mutable_graph() = record.model.graph();
  evaluate.set_state(StateBytes(record.weights));
  proto::TrainingSpec& training = *evaluate.mutable_training() = record.spec.training();
  // The model may come from a context with fewer executors.
  training.set_replicas(std::max(training.replicas(), coordinator.executors()));
  ABSL_ASSIGN_OR_RETURN(const proto::Totals total, coordinator.Evaluate(std::move(evaluate)));
  return Evaluation{.samples = total.samples(),
                    .loss = total.loss_sum() / total.samples(),
                    .accuracy = static_cast<double>(total.correct()) / total.samples(),
                    .seconds = absl::ToDoubleSeconds(absl::Now() - start)};
}

}  // namespace podring
