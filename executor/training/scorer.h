#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "executor/training/batch_totals.h"
#include "executor/training/compiled_model.h"
#include "models/metrics/summary.h"
#include "models/metrics/tally.h"

namespace podring {

// The samples that a pass has outside training. Where that cannot change a result, it is at most
// SamplesInPass, and one of `slices` of the batch, which is known to fit if training had that many
// replicas.
int EvaluationCapacity(const Workspace& workspace, Model::Purpose purpose, int slices);

// One of `parts` contiguous shares of a run, cut only between batches. The batches are therefore
// the same for any number of parts.
Range ShareOfBatches(Range run, int capacity, int64_t part, int64_t parts);

// Visits a run of a split in order, in batches of up to `capacity`, each with a pass that is ready
// for CompiledModel::Forward.
absl::Status ForEachBatch(const Workspace& workspace, const Split& split, Range run, int capacity,
                          absl::FunctionRef<absl::Status(std::span<const Sample>, Pass&)> visit);

// Measures the loss and the metrics of a workspace's state as it is at each call.
//
// The loss is that of the whole split as one batch. If no sum over samples gives it, it is the mean
// over batches of the job's size.
class Scorer {
 public:
  using GoOn =
      absl::FunctionRef<absl::Status()>;  // Asked before each batch. An error ends the work.

  // `slices` is as for EvaluationCapacity, and `metrics` as in JobSpec.
  static absl::StatusOr<Scorer> Create(Workspace& workspace, int slices,
                                       std::span<const int> metrics = {},
                                       std::optional<MetricKind> monitored = std::nullopt);

  // Comes before Run, for each split and state. It reads all of the split if the loss has totals.
  absl::Status Prepare(const Split& split, GoOn go_on = absl::OkStatus);

  // Scores these of the split's `parts` shares.
  absl::StatusOr<proto::Tally> Run(const Split& split, Range shares, int64_t parts,
                                   GoOn go_on = absl::OkStatus);

  MetricSummary Summarize(const proto::Tally& whole) const {
    return SummarizeTally(kind_, metrics_, whole);
  }

 private:
  Scorer(const Workspace& workspace, int capacity, std::unique_ptr<CompiledModel> scoring);

  const Workspace* workspace_;
  int capacity_;
  Scoring kind_;
  std::vector<MetricKind> metrics_;
  std::unique_ptr<CompiledModel> scoring_;
  BatchTotals totals_;
};

}  // namespace podring
