#pragma once

#include <cstdint>

#include "proto/job.pb.h"

namespace podring {

// The schedule of --schedule and --warmup-epochs. docs/recipes.md gives PyTorch's equivalents.
//
// Cosine and one-cycle span the job's epochs, also if max_steps ends them early. The others go on
// from where earlier jobs have left them.
class RateSchedule {
 public:
  RateSchedule(const proto::TrainingSpec& training, int64_t steps_per_epoch);

  // What the learning rate is multiplied by. Steps count from 0.
  double FactorAt(int64_t step) const;

 private:
  proto::ScheduleSpec spec_;
  int64_t steps_per_epoch_;
  int64_t steps_;
  int64_t earlier_steps_;
};

// The last point holds from then on, and a curve without points gives `otherwise`.
double ValueAt(const proto::Curve& curve, int64_t step, double otherwise);

}  // namespace podring
