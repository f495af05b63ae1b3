#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/range.h"
#include "executor/engine/arena.h"
#include "executor/engine/kernels/kernels.h"
#include "models/graph/model.h"
#include "proto/control.pb.h"

namespace podring {

// One of torch.optim's optimizers, with its parameter groups, its schedule and clip_grad_norm_.
//
// A step hands over the gradient in aligned ranges, which are the same in every step. Threads may
// hand over different ranges at once.
class Optimizer {
 public:
  Optimizer(const proto::TrainingSpec& training, const Model& model, int64_t steps_per_epoch,
            proto::Isa isa, Arena& arena);

  // Its own arrays, laid out like the state.
  std::vector<std::span<float>> moments() const;

  // If so, each range must be measured before the step begins.
  bool clips() const { return max_norm_ > 0; }
  void Measure(Range range, const float* gradient);

  // Steps count from 0. The step's gradient is what is handed over, times `scale`.
  void BeginStep(int64_t step, float scale);
  void Update(Range range, const float* gradient, float* state) const;

 private:
  struct Group {
    proto::ParameterGroup spec;  // With every setting.
    // This step's, for its kind.
    kernels::SgdArgs sgd;
    kernels::AdamArgs adam;
    kernels::RmsPropArgs rms_prop;
  };
  // Neighbouring parameters of one group.
  struct Run {
    int64_t end;
    int group;
  };

  void SetArgs(Group& group, int64_t step, double rate_factor, float scale) const;

  const kernels::Table& kernels_;
  proto::OptimizerSpec::Kind kind_;
  proto::ScheduleSpec schedule_;
  int epochs_;
  int64_t steps_per_epoch_;
  double max_norm_;
  int64_t floats_;             // In each moment.
  std::vector<Group> groups_;  // The first is for parameters that no pattern matches.
  std::vector<Run> runs_;
  float* mean_ = nullptr;  // The velocity, or Adam's first moment.
  float* square_ = nullptr;
  // Each range's, in a place of its own, so that their sum has one order whoever measures first.
  std::span<float> norms_;
};

}  // namespace podring
