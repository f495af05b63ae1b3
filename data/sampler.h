#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/range.h"
#include "proto/job.pb.h"

namespace podring {

// How a job's steps fall into epochs. An epoch's last batch may be short.
class Schedule {
 public:
  Schedule(const proto::TrainingSpec& training, int64_t samples);

  int64_t steps() const { return steps_; }
  int64_t epoch(int64_t step) const { return step / steps_per_epoch_; }
  bool EndsEpoch(int64_t step) const { return (step + 1) % steps_per_epoch_ == 0; }

  // The step's global batch, as positions in its epoch's order.
  Range Batch(int64_t step) const;

 private:
  int64_t samples_;
  int64_t batch_size_;
  int64_t steps_per_epoch_;
  int64_t steps_;
};

// Says which samples a replica takes in a step: a pure function of the training spec.
class Sampler {
 public:
  Sampler(const proto::TrainingSpec& training, int64_t samples);

  const Schedule& schedule() const { return schedule_; }

  // The replica's slice of the step's batch. It may be empty, except for replica 0.
  // Valid until a call for a step of another epoch.
  std::span<const int64_t> Samples(int64_t step, int replica);

 private:
  void Order(int64_t epoch);

  Schedule schedule_;
  int replicas_;
  bool shuffle_;
  uint64_t seed_;
  std::vector<int64_t> order_;
  int64_t ordered_epoch_ = -1;
};

}  // namespace podring
