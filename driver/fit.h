// Training a model on a ring of executors, and timing its stages.
#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "driver/coordinator.h"
#include "driver/inference.h"
#include "driver/launcher.h"
#include "driver/model_source.h"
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
  std::string output;  // For the checkpoints to remember, so that a second run may replace it.
  std::shared_ptr<watch::Journal> journal;  // For whoever watches meanwhile. May be null.
  Range traced_steps;                       // From 0.
};

// What the executors ran with.
struct RingInfo {
  proto::Isa isa = proto::PORTABLE;
  bool shared_memory = false;
  int threads = 0;
};

// A trained model, and how it came about.
struct FitRecord {
  proto::JobSpec spec;
  RingInfo ring;
  proto::DataInfo data;
  ReadyModel result;
  FitSummary summary;
  proto::StepTimes times;
  std::vector<Progress> history;
  watch::JobView view;
  std::vector<proto::StepTrace> traces;
  absl::Time requested;
  absl::Time first_step;
  absl::Time finished;
};

// Training for a benchmark, which keeps no weights.
struct Trial {
  int executors = 1;  // With a replica each. Any others stand by.
  int batch_size = 1;
  proto::Goal goal;  // An accuracy is on the test split.
  bool drill = false;
};

struct TrialRecord {
  Model model;
  proto::DataInfo data;
  Trained trained;
  std::vector<Progress> history;
  std::vector<double> wall_seconds;  // At each of those, since the executors were given the model.
};

struct Explanation {
  Model model;
  RingInfo ring;
  proto::Explained timings;
};

absl::StatusOr<FitRequest> MakeFitRequest(const Launcher& launcher, const FitOptions& options);
// The same, but it needs no data.
absl::StatusOr<FitRequest> MakeRequestWithoutData(const Launcher& launcher,
                                                  const FitOptions& options);

absl::StatusOr<FitRecord> RunFit(Coordinator& coordinator, const FitRequest& request);
// It has no history if its goal is an accuracy, and the model or the data has none to give.
absl::StatusOr<TrialRecord> RunTrial(Coordinator& coordinator, const FitRequest& request,
                                     const Trial& trial);
absl::StatusOr<Explanation> RunExplain(Coordinator& coordinator, const FitRequest& request);

}  // namespace podring
