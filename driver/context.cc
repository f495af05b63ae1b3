#include <absl/status/status_macros.h>

#include <type_traits>
#include <utility>

#include "data/output_folder.h"
#include "driver/coordinator.h"
#include "driver/fit.h"
#include "driver/job_spec.h"
#include "driver/launcher.h"
#include "driver/reports.h"
#include "models/safetensors.h"
#include "models/saved_model.h"
#include "podring/podring.h"

namespace podring {

struct TrainedModel::Impl {
  FitRecord record;
};

TrainedModel::TrainedModel(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

const FitSummary& TrainedModel::summary() const { return impl_->record.summary; }

class Context::Impl {
 public:
  explicit Impl(Launcher launcher) : launcher_(std::move(launcher)) {}

  const Launcher& launcher() const { return launcher_; }

  // Runs `work` on the executors, and keeps them only if it succeeds: an error, or an exception
  // from a caller's handler, may leave them in the middle of a command.
  template <typename Work>
  std::invoke_result_t<Work, Coordinator&> WithExecutors(const Work& work) {
    std::unique_ptr<Coordinator> coordinator = std::move(idle_);
    if (coordinator == nullptr) {
      ABSL_ASSIGN_OR_RETURN(coordinator, launcher_.Start());
    }
    auto result = work(*coordinator);
    if (result.ok()) idle_ = std::move(coordinator);
    return result;
  }

 private:
  Launcher launcher_;
  std::unique_ptr<Coordinator> idle_;
};

absl::StatusOr<Context> Context::Create(ContextOptions options) {
  ABSL_ASSIGN_OR_RETURN(Launcher launcher, Launcher::Create({.context = std::move(options)}));
  return std::move(launcher).IntoContext();
}

Context Launcher::IntoContext() && {
  return Context(std::make_unique<Context::Impl>(std::move(*this)));
}

Context::Context(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

absl::StatusOr<TrainedModel> Context::Fit(const FitOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const FitRequest request,
                        MakeFitRequest(impl_->launcher().options().context, options));
  const auto fit = [&](Coordinator& coordinator) { return RunFit(coordinator, request); };
  ABSL_ASSIGN_OR_RETURN(FitRecord record, impl_->WithExecutors(fit));
  return TrainedModel(std::make_shared<TrainedModel::Impl>(TrainedModel::Impl{std::move(record)}));
}

absl::StatusOr<Evaluation> Context::Evaluate(const TrainedModel& model,
                                             const EvaluateOptions& options) {
  const FitRecord& record = model.impl_->record;
  proto::DataSpec dataset = record.spec.data();
  if (!options.data.empty()) {
    ABSL_ASSIGN_OR_RETURN(dataset, MakeDataSpec("--data", options.data, options.reading));
  }
  return impl_->WithExecutors(
      [&](Coordinator& coordinator) { return RunEvaluation(coordinator, record, dataset); });
}

absl::Status Context::CheckOutput(const SaveOptions& options) {
  if (!impl_->launcher().ExecutorsSee(options.output)) {
    return CheckOutputFolder(options.output, options.overwrite);
  }
  return impl_->WithExecutors([&](Coordinator& coordinator) {
    return coordinator.CheckOutput(options.output, options.overwrite);
  });
}

absl::Status Context::Save(const TrainedModel& model, const SaveOptions& options) {
  const FitRecord& record = model.impl_->record;
  proto::SavedModel saved;
  *saved.mutable_graph() = record.model.graph();
  *saved.mutable_class_names() = record.data.class_names();
  *saved.mutable_recipe()->mutable_loss() = record.spec.training().loss();
  *saved.mutable_recipe()->mutable_normalization() = record.normalization;
  OutputFiles files{.model = SerializeSafetensors(record.model, record.weights),
                    .metrics = MetricsJsonl(record.history),
                    .graph = SerializeSavedModel(std::move(saved))};
  ABSL_ASSIGN_OR_RETURN(files.summary, SummaryJson(record, options.evaluation));
  if (!impl_->launcher().ExecutorsSee(options.output)) {
    return WriteOutputFolder(options.output, options.overwrite, files);
  }
  return impl_->WithExecutors([&](Coordinator& coordinator) {
    return coordinator.WriteOutput(options.output, options.overwrite, files);
  });
}

}  // namespace podring
