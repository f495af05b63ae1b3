#include <absl/functional/function_ref.h>
#include <absl/status/status_macros.h>

#include <utility>

#include "data/output_folder.h"
#include "driver/coordinator.h"
#include "driver/fit.h"
#include "driver/job_spec.h"
#include "driver/local_cluster.h"
#include "driver/reports.h"
#include "models/safetensors.h"
#include "podring/podring.h"

namespace podring {

struct TrainedModel::Impl {
  FitRecord record;
};

TrainedModel::TrainedModel(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

const FitSummary& TrainedModel::summary() const { return impl_->record.summary; }

class Context::Impl {
 public:
  Impl(ContextOptions options, proto::ClusterSpec cluster)
      : options_(std::move(options)), cluster_(std::move(cluster)) {}

  const ContextOptions& options() const { return options_; }

  // Runs `work` on the executors, and keeps them only if it succeeds: an error, or an exception
  // from a caller's handler, may leave them in the middle of a command.
  template <typename T>
  absl::StatusOr<T> WithExecutors(absl::FunctionRef<absl::StatusOr<T>(Coordinator&)> work) {
    std::unique_ptr<Coordinator> coordinator = std::move(idle_);
    if (coordinator == nullptr) {
      ABSL_ASSIGN_OR_RETURN(
          coordinator,
          Coordinator::Start(NewLocalCluster(options_.executor_program), cluster_,
                             absl::FromChrono(options_.startup_timeout), options_.stop));
    }
    absl::StatusOr<T> result = work(*coordinator);
    if (result.ok()) idle_ = std::move(coordinator);
    return result;
  }

 private:
  ContextOptions options_;
  proto::ClusterSpec cluster_;
  std::unique_ptr<Coordinator> idle_;
};

absl::StatusOr<Context> Context::Create(ContextOptions options) {
  ABSL_ASSIGN_OR_RETURN(proto::ClusterSpec cluster, MakeClusterSpec(options));
  return Context(std::make_unique<Impl>(std::move(options), std::move(cluster)));
}

Context::Context(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

absl::StatusOr<TrainedModel> Context::Fit(const FitOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const FitRequest request, MakeFitRequest(impl_->options(), options));
  const auto fit = [&](Coordinator& coordinator) { return RunFit(coordinator, request); };
  ABSL_ASSIGN_OR_RETURN(FitRecord record, impl_->WithExecutors<FitRecord>(fit));
  return TrainedModel(std::make_shared<TrainedModel::Impl>(TrainedModel::Impl{std::move(record)}));
}

absl::StatusOr<Evaluation> Context::Evaluate(const TrainedModel& model,
                                             const EvaluateOptions& options) {
  const FitRecord& record = model.impl_->record;
  const std::string& uri = options.data.empty() ? record.spec.data() : options.data;
  return impl_->WithExecutors<Evaluation>(
      [&](Coordinator& coordinator) { return RunEvaluation(coordinator, record, uri); });
}

absl::Status Context::CheckOutput(const SaveOptions& options) {
  return CheckOutputFolder(options.output, options.overwrite);
}

absl::Status Context::Save(const TrainedModel& model, const SaveOptions& options) {
  const FitRecord& record = model.impl_->record;
  OutputFiles files{.model = SerializeSafetensors(record.model, record.weights),
                    .metrics = MetricsJsonl(record.history)};
  ABSL_ASSIGN_OR_RETURN(files.summary, SummaryJson(record, options.evaluation));
  return WriteOutputFolder(options.output, options.overwrite, files);
}

}  // namespace podring
