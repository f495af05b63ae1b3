// A function of a model, compiled for one batch capacity: stages over memory set aside beforehand.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "executor/engine/stage.h"
#include "executor/engine/stopwatch.h"
#include "proto/job.pb.h"

namespace podring {

struct PlanOptions {
  proto::TrainingSpec::Engine engine = proto::TrainingSpec::AUTO;
  proto::TrainingSpec::Precision precision = proto::TrainingSpec::FLOAT32;  // Of tuned stages.
  proto::Isa isa = proto::PORTABLE;
  int capacity = 1;  // The most samples in a batch.
  int replicas = 1;
  int tiles = 1;  // The most passes of a replica in one step.
  // The place in the state from which embedding tables have rows for their gradients.
  int64_t dense_end = std::numeric_limits<int64_t>::max();
};

// An executor's replicas take turns on one plan.
class Plan {
 public:
  struct Step : NamedStage {
    bool has_backward = false;
    int64_t completes = 0;
  };

  // Runs the passes, and builds the stages. The arguments must outlive the plan.
  static absl::StatusOr<Plan> Create(const Model& model, const PlanOptions& options, Arena& arena,
                                     Workers& workers);

  std::span<const Step> steps() const { return steps_; }
  // The graph's inputs and then its labels, row-major, for the caller to fill before Forward.
  std::span<const Tensor> given() const { return given_; }
  // Forward fills their values, and Backward starts from their gradients.
  std::span<const Tensor> outputs() const { return outputs_; }

  // INVALID_ARGUMENT names a layer that throws, as LibTorch may on values it cannot take.
  absl::Status Forward(Pass pass, Stopwatch& stopwatch);
  // Follows a training Forward of the same pass, and fails likewise. After each stage, tells
  // `completed` how long a prefix of pass.update is final.
  absl::Status Backward(Pass pass, Stopwatch& stopwatch,
                        absl::FunctionRef<void(int64_t)> completed);

  const RowGradients& rows() const { return *rows_; }
  // The parts of Pass::update that a training pass writes, in order.
  std::vector<Segment> written() const;
  // Hands over every dense gradient, from the exchanged update.
  void Gradients(const float* update, const GradientConsumer& consumer);

 private:
  Plan(const Model& model, const PlanOptions& options, Workers& workers);

  void AddFactored(FactoredGradient& factored);

  int capacity_;
  Workers* workers_;
  std::unique_ptr<RowGradients> rows_;
  std::vector<Tensor> given_;
  std::vector<Tensor> outputs_;
  std::vector<Step> steps_;
  float* scratch_ = nullptr;
  int awaiting_backward_ = 0;  // The samples of a training Forward that no Backward has followed.
  // The parameters are plain_[0], factored_[0], plain_[1] and so on. A plain range may be empty.
  std::vector<Range> plain_;
  std::vector<FactoredGradient*> factored_;
};

}  // namespace podring
