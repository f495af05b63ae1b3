#pragma once

#include <cstdint>

#include "proto/job.pb.h"

namespace podring {

// What the learning rate is multiplied by in a step, counting from 0. The schedule spans all of
// the epochs, also if max_steps ends them early. docs/recipes.md gives PyTorch's equivalents.
double RateFactor(const proto::ScheduleSpec& schedule, int64_t step, int64_t steps_per_epoch,
                  int epochs);

// The last point holds from then on, and a curve without points gives `otherwise`.
double ValueAt(const proto::Curve& curve, int64_t step, double otherwise);

}  // namespace podring
