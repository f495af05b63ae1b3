#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "executor/recovery/trainer.h"
#include "proto/control.pb.h"

namespace podring {

// Where one executor's time went in a run of steps. It is plain data, so that the group can copy
// it.
class StepLog {
 public:
  void Add(const Trainer::Outcome& outcome);

  // From the logs that all executors kept of the same steps.
  //
  // The executor that reaches a step's all-reduce last waits for nobody, so its time there is the
  // communication that backward did not hide. That takes each step's own figures, of which only the
  // latest are kept.
  static proto::StepTimes Merge(std::span<const StepLog> logs);

 private:
  static constexpr int64_t kKeptSteps = 64;

  int64_t steps_ = 0;
  double data_seconds_ = 0;
  double compute_seconds_ = 0;
  double ring_seconds_ = 0;
  std::array<float, kKeptSteps> latest_ring_seconds_{};
};

}  // namespace podring
