// From a user's options to the command that makes executors train.
#pragma once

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
#include "podring/podring.h"
#include "proto/job.pb.h"

namespace podring {

// A job with what the driver can check of it before any executor starts.
struct FitRequest {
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
};

absl::StatusOr<FitRequest> MakeFitRequest(const Launcher& launcher, const FitOptions& options,
                                          const TableSurveyor::Round& on_executors = nullptr);
// The same, but it needs no data.
absl::StatusOr<FitRequest> MakeRequestWithoutData(
    const Launcher& launcher, FitOptions options,
    const TableSurveyor::Round& on_executors = nullptr);

absl::StatusOr<BoundModel> BindForTraining(const FitRequest& request, const proto::DataInfo& data);
proto::Fit FitCommand(const BoundModel& bound, const proto::TrainingSpec& training);
void LogNotes(const FitRequest& request, const BoundModel& bound, const proto::DataInfo& data);

}  // namespace podring
