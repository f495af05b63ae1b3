#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <utility>

#include "data/sampling/sampler.h"
#include "driver/job/loss_spec.h"
#include "driver/session/scores.h"
#include "podring/podring.h"
#include "proto/control.pb.h"

namespace podring {

// Turns the running sums that rank 0 reports into means.
class ProgressTracker {
 public:
  ProgressTracker(const proto::TrainingSpec& training, const proto::Graph& graph,
                  const proto::DataInfo& data)
      : epoch_plan_(training, data.train_samples()),
        classifies_(Classifies(training.loss(), graph, data.classes())),
        counts_correct_(CountsCorrect(training.loss(), graph)) {}

  // In order, and with the end of every epoch.
  Progress Add(const proto::ProgressReport& now) { return Since(std::exchange(last_, now), now); }
  // Its recent figures are those since the last pause.
  Progress AtPause(const proto::ProgressReport& now) {
    return Since(std::exchange(last_pause_, now), now);
  }

 private:
  Progress Since(const proto::ProgressReport& before, const proto::ProgressReport& now) {
    if (epoch_plan_.EndsEpoch(now.steps() - 1))
      correct_by_epoch_[EpochAfter(now.steps())] = now.correct();
    const int64_t epoch_correct = now.correct() - correct_by_epoch_[EpochAfter(now.steps()) - 1];
    const auto samples = static_cast<double>(now.samples() - before.samples());
    return {.step = now.steps(),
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
            .recent_accuracy = counts_correct_ ? (now.correct() - before.correct()) / samples : NAN,
            .epoch_accuracy =
                counts_correct_ ? static_cast<double>(epoch_correct) / now.epoch_samples() : NAN,
            .learning_rate = now.rate()};
  }

  int EpochAfter(int64_t steps) const { return static_cast<int>(epoch_plan_.epoch(steps - 1)) + 1; }

  EpochPlan epoch_plan_;
  bool classifies_;
  bool counts_correct_;
  proto::ProgressReport last_;
  proto::ProgressReport last_pause_;
  std::map<int, int64_t> correct_by_epoch_;  // Up to its end.
};

}  // namespace podring
