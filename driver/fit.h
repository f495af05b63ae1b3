// Training a model on a ring of executors.
#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <vector>

#include "driver/coordinator.h"
#include "driver/fit_request.h"
#include "driver/inference.h"
#include "driver/watch/journal.h"
#include "podring/podring.h"
#include "proto/job.pb.h"

namespace podring {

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

absl::StatusOr<FitRecord> RunFit(Coordinator& coordinator, const FitRequest& request);

}  // namespace podring
