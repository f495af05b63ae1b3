#include "driver/session.h"

#include "data/output_folder.h"
#include "driver/reports.h"
#include "models/saved_model.h"

namespace podring {

absl::StatusOr<Evaluation> Session::Evaluate(const ReadyModel& model,
                                             const EvaluateOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Task task,
                        MakeInferenceTask(launcher_, model, options, Model::Purpose::kScoring));
  return Run(RunEvaluation, model, task);
}

absl::Status Session::CheckOutput(const SaveOptions& options) {
  if (!launcher_.ExecutorsSee(options.output)) {
    return CheckOutputFolder(options.output, options.overwrite);
  }
  return Run(&Coordinator::CheckOutput, options.output, options.overwrite);
}

absl::Status Session::Save(const FitRecord& record, const SaveOptions& options) {
  proto::SavedModel saved = record.result.source.saved;
  OutputFiles files{.metrics = MetricsJsonl(record.history)};
  files.model.swap(*saved.mutable_weights());
  files.graph = SerializeSavedModel(std::move(saved));
  ABSL_ASSIGN_OR_RETURN(files.summary, SummaryJson(record, options.evaluation));
  if (!launcher_.ExecutorsSee(options.output)) {
    return WriteOutputFolder(options.output, options.overwrite, files);
  }
  return Run(&Coordinator::WriteOutput, options.output, options.overwrite, files);
}

}  // namespace podring
