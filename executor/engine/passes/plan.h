#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <memory>
#include <span>
#include <vector>

#include "executor/engine/stage.h"
#include "executor/engine/stopwatch.h"

namespace podring {

// A model compiled for one backend and batch capacity: stages over memory set aside beforehand.
// An executor's replicas take turns on one plan.
class Plan {
 public:
  struct Step {
    Range nodes;
    std::unique_ptr<Stage> stage;
    bool has_backward = false;
    int64_t completes = 0;
  };

  // The arguments must outlive the plan.
  Plan(const Model& model, const Backend& backend, int replicas, Arena& arena, Workers& workers);

  std::span<const Step> steps() const { return steps_; }
  // Forward fills its values, and Backward starts from its gradient.
  const Tensor& output() const { return output_; }

  // `samples` is [sample][channel][y][x], with one sample for each of the pass's labels.
  // INVALID_ARGUMENT names a layer that throws, as a program may on values it cannot take.
  absl::Status Forward(std::span<const float> samples, Pass pass, Stopwatch& stopwatch);

  // Follows a training Forward of the same pass, and fails likewise. After each stage, tells
  // `completed` how long a prefix of pass.update is final.
  absl::Status Backward(Pass pass, Stopwatch& stopwatch,
                        absl::FunctionRef<void(int64_t)> completed);

  // The parts of Pass::update that a training pass writes, in order.
  std::vector<Segment> written() const;

  // Hands over the gradient of every parameter, from the exchanged update.
  void Gradients(const float* update, const GradientConsumer& consumer);

 private:
  absl::Status Run(const Step& step, void (Stage::*direction)(const Pass&), const Pass& pass) const;

  const Model& model_;
  const Backend& backend_;
  Workers& workers_;
  Tensor input_;
  Tensor output_;
  std::vector<Step> steps_;
  float* scratch_ = nullptr;
  int awaiting_backward_ = 0;  // The samples of a training Forward that no Backward has followed.
  // The parameters are plain_[0], factored_[0], plain_[1] and so on. A plain range may be empty.
  std::vector<Range> plain_;
  std::vector<FactoredGradient*> factored_;
};

}  // namespace podring
