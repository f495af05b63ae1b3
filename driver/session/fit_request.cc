#include "driver/session/fit_request.h"

#include <absl/status/status_macros.h>
#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "common/text/flag_checks.h"
#include "data/schema.h"
#include "driver/job/continuation.h"
#include "driver/job/job_spec.h"
#include "driver/job/loss_spec.h"
#include "driver/job/optimizer_spec.h"
#include "driver/session/inference.h"
#include "models/files/checkpoint_folder.h"
#include "models/graph/calls.h"
#include "models/graph/freeze.h"

namespace podring {
namespace {

Task TrainingTask(const proto::JobSpec& spec) {
  return {.data = spec.data(),
          .training = spec.training(),
          .metrics = {spec.metrics().begin(), spec.metrics().end()}};
}

}  // namespace

absl::StatusOr<FitRequest> MakeRequestWithoutData(const Launcher& launcher, FitOptions options,
                                                  const SessionAids& aids, OptimizerState earlier) {
  const ContextOptions& context = launcher.options().context;
  FitRequest request{.job_id = launcher.job_id(),
                     .groups = options.parameter_groups,
                     .on_progress = options.on_progress,
                     .made = absl::Now(),
                     .replicas_given = options.replicas.has_value(),
                     .earlier = std::move(earlier)};
  const bool continues = !options.continue_from.empty();
  if (continues) {
    ABSL_ASSIGN_OR_RETURN(
        request.earlier,
        ReadEarlierTraining(options, context.max_executors.value_or(context.num_executors),
                            request.notes));
  }
  const proto::Continuation& record = request.earlier.continuation();
  ABSL_ASSIGN_OR_RETURN(request.spec, MakeJobSpec(context, options));
  ABSL_ASSIGN_OR_RETURN(request.source,
                        ReadModelToTrain(launcher, options, request.spec.data(), aids, record));
  // The data may have settled more of the options.
  ABSL_ASSIGN_OR_RETURN(request.spec, MakeJobSpec(context, options));
  proto::TrainingSpec& training = *request.spec.mutable_training();
  if (continues) {
    ABSL_RETURN_IF_ERROR(CarryOver(options, record, request.source, training));
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> notes,
                        CompleteJobSpec(options, request.source, request.spec));
  std::ranges::copy(notes, std::back_inserter(request.notes));
  SetOrigin(request.earlier, training, request.notes);
  if (continues || training.has_origin()) {
    TableSurveyor surveyor = aids.surveyor;
    surveyor.on_kubernetes = launcher.on_kubernetes();
    std::ranges::move(NewCategoryNotes(request.spec.data(), surveyor),
                      std::back_inserter(request.notes));
  }
  if (!request.source.build) {
    ABSL_RETURN_IF_ERROR(CheckParameterGroups(request.groups, request.source.saved.graph()));
    if (const std::string& patterns = request.spec.training().freeze(); !patterns.empty()) {
      ABSL_RETURN_IF_ERROR(Freeze(request.source.saved.graph(), patterns).status());
    }
  }
  ABSL_RETURN_IF_ERROR(CheckBeforePods(launcher, request.source, TrainingTask(request.spec)));
  return request;
}

absl::StatusOr<FitRequest> MakeFitRequest(const Launcher& launcher, const FitOptions& options,
                                          const SessionAids& aids, OptimizerState earlier) {
  if (options.data.empty()) return MakeDataSpec("--data", options.data, options.reading).status();
  ABSL_RETURN_IF_ERROR(CheckApplies("--new-head", options.new_head, !options.init_weights.empty(),
                                    "a job with --init-weights"));
  ABSL_ASSIGN_OR_RETURN(FitRequest request,
                        MakeRequestWithoutData(launcher, options, aids, std::move(earlier)));
  const std::string& dir = options.checkpoints.dir;
  if (dir.empty()) return request;
  request.executors_write_checkpoints = !launcher.on_kubernetes() || launcher.ExecutorsSee(dir);
  if (!launcher.ExecutorsSee(dir)) {
    ABSL_ASSIGN_OR_RETURN(request.checkpoints, FindCheckpoints(dir));
  }
  return request;
}

absl::StatusOr<BoundModel> BindForTraining(const FitRequest& request, const proto::DataInfo& data) {
  ABSL_ASSIGN_OR_RETURN(BoundModel bound, Bind(request.source, TrainingTask(request.spec), data));
  ABSL_RETURN_IF_ERROR(CheckParameterGroups(request.groups, bound.model.graph()));
  return bound;
}

proto::Fit FitCommand(const BoundModel& bound, const proto::TrainingSpec& training) {
  proto::Fit fit;
  *fit.mutable_graph() = bound.model.graph();
  *fit.mutable_training() = training;
  fit.set_state(bound.weights.state);
  return fit;
}

void LogNotes(const FitRequest& request, const BoundModel& bound, const proto::DataInfo& data) {
  const Model& model = bound.model;
  LogWarningsAndNotes(request.source, data);
  for (const std::string& note : request.notes) spdlog::info("{}", note);
  for (const std::string& note : bound.notes) spdlog::info("{}", note);
  if (request.logs_recipe) {
    for (const std::string& line : SchemaLines(data.schema())) spdlog::info("{}", line);
    spdlog::info("{}", TargetNote(request.spec.training().loss(), request.source, data));
  }
  for (const std::string& note :
       LossNotes(request.source, model.graph(), request.spec.training(), data.schema())) {
    spdlog::info("{}", note);
  }
  const int64_t outputs = CountOf(PredictionDims(model.graph()));
  if (!model.has_own_loss() && data.classes() > 0 && outputs > data.classes()) {
    spdlog::warn("{} has {} outputs, but {} has only {} classes; the rest are never the answer",
                 request.source.name, outputs, request.spec.data().uri(), data.classes());
  }
}

}  // namespace podring
