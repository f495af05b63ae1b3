// Training and scoring a model on a ring of executors.
#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "driver/coordinator.h"
#include "models/model.h"
#include "models/weights.h"
#include "podring/podring.h"
#include "proto/job.pb.h"

namespace podring {

// A job with what the driver can check of it before any executor starts.
struct FitRequest {
  proto::JobSpec spec;
  std::optional<std::string> init_weights;  // The file's contents.
  std::function<void(const Progress&)> on_progress;
  absl::Time made;
};

// A trained model, and how it came about.
struct FitRecord {
  proto::JobSpec spec;
  RingInfo ring;
  proto::DataInfo data;
  Model model;
  Weights weights;
  proto::Normalization normalization;
  FitSummary summary;
  std::vector<Progress> history;
  absl::Time requested;
  absl::Time first_step;
  absl::Time finished;
};

absl::StatusOr<FitRequest> MakeFitRequest(const ContextOptions& context, const FitOptions& options);

absl::StatusOr<FitRecord> RunFit(Coordinator& coordinator, const FitRequest& request);

// Scores the test split of a dataset.
absl::StatusOr<Evaluation> RunEvaluation(Coordinator& coordinator, const FitRecord& record,
                                         const proto::DataSpec& dataset);

}  // namespace podring
