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
  Plan(const Model& model, const Backend& backend, Arena& arena, Workers& workers);

  // `samples` is [sample][channel][y][x], with one sample for each of the pass's labels.
  Score Forward(std::span<const float> samples, Pass pass);

  // Follows a training Forward of the same pass. After each stage, tells `completed` how long a
  // prefix of pass.update is final.
  void Backward(Pass pass, absl::FunctionRef<void(int64_t)> completed);

 private:
  struct Step {
    std::unique_ptr<Stage> stage;
    int64_t completes = 0;
  };

  const Backend& backend_;
  Tensor input_;
  std::vector<Step> steps_;
  std::unique_ptr<Loss> loss_;
  float* scratch_ = nullptr;
};

}  // namespace podring
