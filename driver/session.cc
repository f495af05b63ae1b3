#include "driver/session.h"

#include <algorithm>

#include "data/checkpoint_folder.h"
#include "data/output_folder.h"
#include "data/storage/storage.h"
#include "driver/reports.h"
#include "driver/watch/page.h"
#include "driver/watch/tensorboard.h"
#include "driver/watch/trace.h"
#include "models/saved_model.h"

namespace podring {
namespace {

std::string EventsOf(const FitRecord& record, const std::optional<Evaluation>& test) {
  watch::EventEncoder encoder;
  std::string events;
  for (const Progress& progress : record.history) {
    const absl::Duration ago = absl::Seconds(record.summary.seconds - progress.seconds);
    events += encoder.Encode(progress, record.finished - ago);
  }
  return test ? events + encoder.Encode(*test, record.finished) : events;
}

}  // namespace

absl::StatusOr<Evaluation> Session::Evaluate(const ReadyModel& model,
                                             const EvaluateOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Task task,
                        MakeInferenceTask(launcher_, model, options, Model::Purpose::kScoring));
  return Run(RunEvaluation, model, task);
}

absl::Status Session::CheckOutput(const SaveOptions& options) {
  return CheckOutput(options, /*shared=*/false);
}

absl::Status Session::CheckOutput(const SaveOptions& options, bool shared) {
  if (!launcher_.ExecutorsSee(options.output)) {
    return CheckOutputFolder(options.output, options.overwrite, shared);
  }
  return Run(&Coordinator::CheckOutput, options.output, options.overwrite, shared);
}

absl::Status Session::ClaimOutput(SaveOptions& options, const std::string& dir) {
  const std::string output = storage::Absolute(options.output);
  if (!dir.empty() && !options.overwrite) {
    ABSL_ASSIGN_OR_RETURN(const proto::Checkpoints found,
                          launcher_.ExecutorsSee(dir) ? Run(&Coordinator::FindCheckpoints, dir)
                                                      : FindCheckpoints(dir));
    options.overwrite =
        !found.headers().empty() && std::ranges::all_of(found.headers(), [&](const auto& header) {
          return header.output() == output;
        });
  }
  return CheckOutput(options, !dir.empty() && storage::Absolute(dir).starts_with(output));
}

absl::Status Session::Save(const FitRecord& record, const SaveOptions& options) {
  proto::SavedModel saved = record.result.source.saved;
  watch::JobView view = record.view;
  view.phase = watch::JobView::Phase::kFinished;
  view.evaluation = options.evaluation;
  OutputFiles files = {.metrics = MetricsJsonl(record.history),
                       .page = watch::PageHtml(view),
                       .events = EventsOf(record, options.evaluation),
                       .trace = record.traces.empty() ? "" : watch::TraceJson(record.traces)};
  files.model.swap(*saved.mutable_weights());
  files.graph = SerializeSavedModel(std::move(saved));
  ABSL_ASSIGN_OR_RETURN(files.summary, SummaryJson(record, options.evaluation));
  if (!launcher_.ExecutorsSee(options.output)) {
    return WriteOutputFolder(options.output, options.overwrite, files);
  }
  return Run(&Coordinator::WriteOutput, options.output, options.overwrite, files);
}

absl::Status Session::WriteFile(const std::string& uri, const std::string& contents) {
  return launcher_.ExecutorsSee(uri) ? Run(&Coordinator::WriteFile, uri, contents)
                                     : storage::WriteFile(uri, contents);
}

}  // namespace podring
