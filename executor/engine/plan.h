#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <span>
#include <vector>

#include "executor/engine/stage.h"

namespace podring {

// A model compiled for one backend and batch capacity: stages over memory set aside beforehand.
// An executor's replicas take turns on one plan.
class Plan {
 public:
  // The arguments must outlive the plan.
  Plan(const Model& model, const Backend& backend, int replicas, Arena& arena, Workers& workers);

  // `samples` is [sample][channel][y][x], with one sample for each of the pass's labels.
  Score Forward(std::span<const float> samples, Pass pass);

  // Follows a training Forward of the same pass. After each stage, tells `completed` how long a
  // prefix of pass.update is final.
  void Backward(Pass pass, absl::FunctionRef<void(int64_t)> completed);

  // The parts of Pass::update that a training pass writes, in order.
  std::vector<Segment> written() const;

  // Hands over the gradient of every parameter, from the exchanged update.
  void Gradients(const float* update, const GradientConsumer& consumer);

 private:
  struct Step {
    std::unique_ptr<Stage> stage;
    bool has_backward = false;
    int64_t completes = 0;
  };

  const Backend& backend_;
  Workers& workers_;
  Tensor input_;
  std::vector<Step> steps_;
  std::unique_ptr<Loss> loss_;
  float* scratch_ = nullptr;
  // The parameters are plain_[0], factored_[0], plain_[1] and so on. A plain range may be empty.
  std::vector<Range> plain_;
  std::vector<FactoredGradient*> factored_;
};

}  // namespace podring
