// The optimizer and its schedule: the model's own, with the flags on top.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "driver/job/model_source.h"
#include "podring/podring.h"
#include "proto/control.pb.h"
#include "proto/job.pb.h"

namespace podring {

// Adds to `notes` where the outcome may be a surprise.
absl::StatusOr<proto::OptimizerSpec> MakeOptimizerSpec(const FitOptions& options,
                                                       const ModelSource& source,
                                                       std::vector<std::string>& notes);

// Makes the curves of a scheduler that steps after each batch span the job, now that its data is
// known. A model.py runs again if its scheduler was not followed far enough.
absl::Status FitCurvesToData(const ModelSource& source, const proto::DataInfo& data,
                             proto::TrainingSpec& training);

absl::StatusOr<proto::ScheduleSpec> MakeScheduleSpec(const FitOptions& options);

// Settles what a plateau schedule goes by: --monitor if that runs its way, and otherwise the loss.
// `training` has its schedule and its selection.
absl::Status SettlePlateau(const FitOptions& options, proto::TrainingSpec& training);

// Whether each pattern of the --param-group flags has a trained parameter to act on.
absl::Status CheckParameterGroups(const std::vector<ParameterGroup>& groups,
                                  const proto::Graph& graph);

// Whether its rates depend on the job's length, so that each job runs through all of it.
inline bool SpansJob(const proto::ScheduleSpec& schedule) {
  return schedule.kind() == proto::ScheduleSpec::COSINE ||
         schedule.kind() == proto::ScheduleSpec::ONE_CYCLE;
}

}  // namespace podring
