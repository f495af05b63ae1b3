// From a user's options to the command that makes executors train.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "driver/clusters/launcher.h"
#include "driver/job/binding.h"
#include "driver/job/model_source.h"
#include "driver/watch/journal.h"
#include "models/files/optimizer_state.h"
#include "podring/podring.h"
#include "proto/job.pb.h"

namespace podring {

struct FitRecord;

// Training, while it waits for a callback.
struct Pause {
  Progress progress;
  const proto::Paused& executors;
  // Gives the record that the job would have if it ended here, but for its history.
  absl::FunctionRef<absl::StatusOr<FitRecord>()> peek;
};

// A job with what the driver can check of it before any executor starts.
struct FitRequest {
  std::string job_id;
  proto::JobSpec spec;
  ModelSource source;
  std::vector<ParameterGroup> groups;  // The flags', to check once the model is built.
  std::vector<std::string> notes;      // For the log.
  std::function<void(const Progress&)> on_progress;
  absl::Time made;
  bool replicas_given = false;
  bool executors_write_checkpoints = false;
  std::optional<proto::Checkpoints> checkpoints;  // Unless only the executors can see them.
  bool logs_recipe = true;                        // Or only what the caller could not know.
  bool salvages = false;  // Whether the last good weights of a job that fails are wanted.
  std::shared_ptr<watch::Journal> journal;  // For whoever watches meanwhile. May be null.
  Range traced_steps;                       // From 0.
  OptimizerState earlier;                   // Empty unless it goes on from other training.
  proto::Fit::Pauses pauses;
  std::function<absl::StatusOr<proto::Decisions>(const Pause&)> on_pause;
};

// `earlier` is for a caller that keeps the optimizer's state itself, and has no continue_from.
absl::StatusOr<FitRequest> MakeFitRequest(const Launcher& launcher, const FitOptions& options,
                                          const SessionAids& aids = {},
                                          OptimizerState earlier = {});
// The same, but it needs no data.
absl::StatusOr<FitRequest> MakeRequestWithoutData(const Launcher& launcher, FitOptions options,
                                                  const SessionAids& aids = {},
                                                  OptimizerState earlier = {});

absl::StatusOr<BoundModel> BindForTraining(const FitRequest& request, const proto::DataInfo& data);
proto::Fit FitCommand(const BoundModel& bound, const proto::TrainingSpec& training);
void LogNotes(const FitRequest& request, const BoundModel& bound, const proto::DataInfo& data);

}  // namespace podring
