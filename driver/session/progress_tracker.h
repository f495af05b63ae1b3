#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include "data/sampling/sampler.h"
#include "driver/session/scores.h"
#include "podring/podring.h"
#include "proto/control.pb.h"

namespace podring {

// Turns the running sums that rank 0 reports into means.
class ProgressTracker {
 public:
  ProgressTracker(const proto::TrainingSpec& training, int64_t samples, bool classifies)
      : epoch_plan_(training, samples),
        classifies_(classifies),
        counts_correct_(training.loss().kind() == proto::LossSpec::CROSS_ENTROPY ||
                        training.loss().kind() == proto::LossSpec::NLL) {}

  Progress Add(const proto::ProgressReport& now) {
    const proto::ProgressReport before = std::exchange(last_, now);
    const auto samples = static_cast<double>(now.samples() - before.samples());
    return {
        .step = now.steps(),
        .total_steps = epoch_plan_.steps(),
        .epoch = EpochAfter(now.steps()),
        .total_epochs = EpochAfter(epoch_plan_.steps()),
        .epoch_ended = epoch_plan_.EndsEpoch(now.steps() - 1),
        .samples = now.samples(),
        .seconds = now.seconds(),
        .recent_loss = (now.loss_sum() - before.loss_sum()) / samples,
        .epoch_loss = now.epoch_loss_sum() / now.epoch_samples(),
        .validation =
            now.has_validation() ? ValidationOf(now.validation(), classifies_) : Validation{},
        .recent_accuracy = counts_correct_ ? (now.correct() - before.correct()) / samples : NAN};
  }

 private:
  int EpochAfter(int64_t steps) const { return static_cast<int>(epoch_plan_.epoch(steps - 1)) + 1; }

  EpochPlan epoch_plan_;
  bool classifies_;
  bool counts_correct_;
  proto::ProgressReport last_;
};

}  // namespace podring
