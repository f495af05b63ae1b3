#include <absl/status/status_macros.h>

#include <algorithm>
#include <utility>

#include "driver/session/fit.h"
#include "driver/session/inference.h"
#include "driver/session/reports.h"
#include "driver/session/session.h"
#include "podring/podring.h"

namespace podring {
namespace {

bool NamesItsClasses(const Evaluation& evaluation) {
  return std::ranges::all_of(evaluation.confusion, [&](const auto& cell) {
    const auto [low, high] = std::minmax(cell.first.first, cell.first.second);
    return low >= 0 && high < std::ssize(evaluation.classes);
  });
}

}  // namespace

struct TrainedModel::Impl {
  FitRecord record;  // After Load it has only its result.
};

TrainedModel::TrainedModel(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

const FitSummary& TrainedModel::summary() const { return impl_->record.summary; }

class Context::Impl : public Session {
 public:
  using Session::Session;
};

absl::StatusOr<Context> Context::Create(ContextOptions options) {
  ABSL_ASSIGN_OR_RETURN(Launcher launcher, Launcher::Create({.context = std::move(options)}));
  return Context(std::make_unique<Impl>(std::move(launcher)));
}

Context::Context(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

absl::StatusOr<TrainedModel> Context::Fit(const FitOptions& options) {
  ABSL_ASSIGN_OR_RETURN(FitRequest request,
                        MakeFitRequest(impl_->launcher(), options, impl_->Aids()));
  request.logs_recipe = false;  // The log is the calling program's standard output.
  auto model = std::make_shared<TrainedModel::Impl>();
  ABSL_ASSIGN_OR_RETURN(model->record, impl_->Run(RunFit, request));
  return TrainedModel(std::move(model));
}

absl::StatusOr<TrainedModel> Context::Load(const ModelOptions& options) {
  auto model = std::make_shared<TrainedModel::Impl>();
  ABSL_ASSIGN_OR_RETURN(model->record.result,
                        LoadModel(impl_->launcher(), options, {}, impl_->Aids()));
  return TrainedModel(std::move(model));
}

absl::StatusOr<Evaluation> Context::Evaluate(const TrainedModel& model,
                                             const EvaluateOptions& options) {
  return impl_->Evaluate(model.impl_->record.result, options);
}

absl::StatusOr<Predictions> Context::Predict(const TrainedModel& model,
                                             const EvaluateOptions& options) {
  const ReadyModel& ready = model.impl_->record.result;
  ABSL_ASSIGN_OR_RETURN(const Task task, MakeInferenceTask(impl_->launcher(), ready, options,
                                                           Model::Purpose::kPrediction));
  Predictions all;
  const auto append = [&all](const Predictions& run) {
    all.samples = run.samples;
    all.dims = run.dims;
    all.outputs = run.outputs;
    all.values.insert(all.values.end(), run.values.begin(), run.values.end());
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(impl_->Run(RunPrediction, ready, task, append));
  return all;
}

absl::Status Context::CheckOutput(const SaveOptions& options) {
  return impl_->CheckOutput(options);
}

absl::Status Context::Save(const TrainedModel& model, const SaveOptions& options) {
  if (model.summary().steps == 0) {
    return absl::InvalidArgumentError("Save takes what Fit returns; copy a loaded model's files");
  }
  if (options.evaluation && !NamesItsClasses(*options.evaluation)) {
    return absl::InvalidArgumentError(
        "the evaluation's confusion has a class that it does not list; pass what Evaluate returns");
  }
  ABSL_ASSIGN_OR_RETURN(const OutputFiles files,
                        OutputFilesOf(model.impl_->record, options.evaluation));
  return impl_->WriteOutput(options.output, options.overwrite, files);
}

}  // namespace podring
