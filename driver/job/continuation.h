// How one job goes on from another's training.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "driver/job/model_source.h"
#include "models/files/optimizer_state.h"
#include "podring/podring.h"
#include "proto/control.pb.h"

namespace podring {

// Reads the folder of --continue-from, and fills in the options that are left to it. `executors` is
// the most that this job may have.
absl::StatusOr<OptimizerState> ReadEarlierTraining(FitOptions& options, int executors,
                                                   std::vector<std::string>& notes);

// Gives the model that folder's class names, and its schedule if the job has none.
absl::Status CarryOver(const FitOptions& options, const proto::Continuation& earlier,
                       ModelSource& source, proto::TrainingSpec& training);

// Has the job start where `earlier` ended. It drops the moments of another kind of optimizer.
void SetOrigin(OptimizerState& earlier, proto::TrainingSpec& training,
               std::vector<std::string>& notes);

// For the log: how many of the data's categories the model's vocabularies lack, by column.
std::vector<std::string> NewCategoryNotes(const proto::DataSpec& data,
                                          const TableSurveyor& surveyor);

// What the next job needs of one that has come this far.
proto::Continuation ContinuationAfter(const proto::Continuation& earlier,
                                      const proto::JobSpec& spec, int64_t samples,
                                      const proto::Fitted& fitted);

}  // namespace podring
