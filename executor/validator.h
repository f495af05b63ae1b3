#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "executor/ring/all_reduce.h"
#include "executor/scorer.h"

namespace podring {

// Scores the validation split during training, and follows which state did best. Every executor
// gets the same scores, so all decide alike without the driver.
class Validator {
 public:
  // `workspace` and `link` must outlive it. INVALID_ARGUMENT if there is no such score to follow.
  static absl::StatusOr<std::unique_ptr<Validator>> Create(Workspace& workspace,
                                                           Placement placement, Link* link);

  // Scores the state as it is after `steps`. All executors must call it between the same steps.
  absl::StatusOr<proto::Totals> Run(int64_t steps);

  bool out_of_patience() const;

  // Puts back the best state, if one was kept, and returns the steps behind it.
  std::optional<int64_t> RestoreBest();

 private:
  Validator(Workspace& workspace, Scorer scorer, Placement placement, Link* link);

  absl::StatusOr<proto::Totals> ScoreAcrossRing();

  Workspace& workspace_;
  Scorer scorer_;
  Placement placement_;
  std::vector<std::span<float>> tallies_;  // For each hosted replica, room for all replicas'.
  AllReduce all_gather_;
  std::span<float> best_state_;  // Without what is fixed. Empty unless it is kept.
  std::optional<int64_t> best_steps_;
  double best_score_ = -std::numeric_limits<double>::infinity();
  int runs_since_best_ = 0;
};

}  // namespace podring
