#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <utility>

#include "executor/runner.h"

namespace podring {

// The most samples that a pass has outside training.
int EvaluationCapacity(const proto::TrainingSpec& training);

// Visits a run of a split in order, in batches of up to the evaluation's capacity, each with a pass
// that is ready for Runner::Forward.
absl::Status ForEachBatch(const Workspace& workspace, const Split& split, Range run,
                          absl::FunctionRef<absl::Status(std::span<const Sample>, Pass&)> visit);

// Measures the loss and the accuracy of a workspace's state as it is at each call.
class Scorer {
 public:
  using Confusion = std::map<std::pair<int32_t, int32_t>, int64_t>;  // By label and prediction.

  static absl::StatusOr<Scorer> Create(Workspace& workspace);

  // Whether the targets are classes that the model predicts. If not, no sample counts as correct.
  bool classifies() const { return classifies_; }

  // Scores the replica's slice of the split, and adds to `confusion` unless that is null. An error
  // from `go_on`, which is asked before each batch, ends it.
  absl::StatusOr<proto::Totals> Run(const Split& split, int64_t replica, Confusion* confusion,
                                    absl::FunctionRef<absl::Status()> go_on = absl::OkStatus);

 private:
  explicit Scorer(const Workspace& workspace) : workspace_(&workspace) {}

  const Workspace* workspace_;
  bool classifies_ = false;
  std::unique_ptr<Runner> scoring_;
  std::unique_ptr<Runner> predicting_;  // Only if `scoring_` ends in the model's own loss.
};

}  // namespace podring
