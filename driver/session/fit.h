// Training a model on a group of executors.
#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <string>
#include <string_view>
#include <vector>

#include "driver/coordination/coordinator.h"
#include "driver/session/fit_request.h"
#include "driver/session/inference.h"
#include "driver/watch/journal.h"
#include "podring/podring.h"
#include "proto/job.pb.h"

namespace podring {

// What the executors ran with.
struct GroupInfo {
  proto::Isa isa = proto::PORTABLE;
  bool shared_memory = false;
  int threads = 0;
};

// A job that has met its data and its checkpoints, and has taken no step yet.
struct FitPlan {
  bool resumes() const { return start.train_state().latest().steps() > 0; }

  proto::DataInfo data;
  BoundModel bound;
  proto::CheckpointHeader start;  // With the TrainState of the checkpoint to go on from, if any.
  proto::Decisions decided;       // That checkpoint's.
  // If the checkpoints that there are belong to another job: the difference.
  std::string obstacle;
  std::vector<std::string> warnings;
  std::vector<std::string> superseded;  // As in CheckpointSpec.
};

// A trained model, and how it came about.
struct FitRecord {
  bool has_weights() const { return !result.source.saved.weights().empty(); }

  std::string job_id;
  proto::JobSpec spec;
  std::string lineage;
  GroupInfo group;
  proto::DataInfo data;
  ReadyModel result;
  int64_t result_steps = 0;  // Those behind its weights.
  OptimizerState optimizer;  // With what else a later job needs to go on.
  FitSummary summary;
  proto::StepTimes times;
  std::vector<Progress> history;
  watch::JobView view;
  std::vector<proto::StepTrace> traces;
  absl::Time requested;
  absl::Time first_step;
  absl::Time finished;
};

absl::StatusOr<FitPlan> PlanFit(Coordinator& coordinator, const FitRequest& request);

// Refuses a plan that has an obstacle. `other_way` follows ", or ".
absl::Status CheckUnobstructed(const FitPlan& plan,
                               std::string_view other_way = "choose another --checkpoint-dir");

// If it fails, the record tells how far it got. It then has the last good weights, if the request
// asks for those and they could be had.
absl::Status CarryOutFit(Coordinator& coordinator, const FitRequest& request, FitPlan plan,
                         FitRecord& record);

// The three in turn.
absl::StatusOr<FitRecord> RunFit(Coordinator& coordinator, const FitRequest& request);

}  // namespace podring
