#include "driver/session/predict_to_file.h"

#include <absl/status/status_macros.h>

#include <utility>

#include "common/text/flag_checks.h"
#include "data/encodings/encoder.h"
#include "driver/job/loss_spec.h"
#include "driver/session/prediction_file.h"

namespace podring {

absl::Status CheckPredictionOutput(const ReadyModel& model, const Task& task,
                                   const PredictionOutput& output) {
  const proto::SavedModel& saved = model.source.saved;
  ABSL_RETURN_IF_ERROR(
      CheckApplies("--probabilities", output.probabilities,
                   ScoringOf(task.training.loss(), saved.graph()).has_probabilities(),
                   "a model that predicts classes"));
  ABSL_RETURN_IF_ERROR(CheckApplies(output.probabilities ? "--probabilities" : "--keep-columns",
                                    output.probabilities || !output.keep_columns.empty(),
                                    !saved.schema().has_windowing(), "a model without windows"));
  return absl::OkStatus();
}

absl::StatusOr<int64_t> PredictToFile(Session& session, const ReadyModel& model, const Task& task,
                                      const PredictionOutput& output,
                                      absl::FunctionRef<void(double)> advance) {
  const proto::SavedModel& saved = model.source.saved;
  const proto::LossSpec& loss = task.training.loss();
  PredictionFile::Options options = {
      .uri = output.uri,
      .probabilities = output.probabilities,
      .scoring = ScoringOf(loss, saved.graph(), saved.schema().class_names_size()),
      .classifies = Classifies(loss, saved.graph()),
      .class_names = ClassNamesOf(saved.schema())};
  const proto::Windowing& windowing = saved.schema().windowing();
  options.horizon = windowing.horizon();
  if (!output.keep_columns.empty() || options.horizon > 0) {
    proto::ReadColumns read;
    *read.mutable_spec() = task.data;
    read.mutable_columns()->Assign(output.keep_columns.begin(), output.keep_columns.end());
    read.set_typed(PredictionFile::HasTypes(output.uri));
    ABSL_ASSIGN_OR_RETURN(options.kept, session.Run(&Coordinator::ReadColumns, read));
  } else if (PredictionFile::IsTable(output.uri)) {
    ABSL_ASSIGN_OR_RETURN(absl::Cord names, ReadFileNames(session, task, /*with_sizes=*/false));
    if (!names.empty()) options.kept = std::move(names);
  }
  for (const int label : windowing.labels())
    options.label_columns.push_back(windowing.features(label).rule().name());
  PredictionFile file(std::move(options));
  const auto write = [&](const Predictions& run) -> absl::Status {
    const int64_t before = file.samples();
    ABSL_RETURN_IF_ERROR(file.Append(run));
    advance(static_cast<double>(file.samples() - before) / run.samples);
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(session.Run(RunPrediction, model, task, write));
  ABSL_RETURN_IF_ERROR(file.Commit());
  return file.samples();
}

absl::StatusOr<absl::Cord> ReadFileNames(Session& session, const Task& task, bool with_sizes) {
  proto::ReadColumns read;
  *read.mutable_spec() = task.data;
  read.set_typed(with_sizes);
  return session.Run(&Coordinator::ReadColumns, read);
}

}  // namespace podring
