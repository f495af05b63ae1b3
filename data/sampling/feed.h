#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <future>
#include <span>
#include <vector>

#include "data/sampling/load.h"
#include "data/sampling/sampler.h"

namespace podring {

// The training samples of an executor's replicas, step by step. A streamed split is fetched a
// window of steps at a time, the next in the background while this one is used. So are images that
// have to be resized, a single step at a time if their format allows.
class Feed {
 public:
  // `max_bytes` bounds what is fetched ahead, and has no effect on the order.
  Feed(const LoadedData& data, const proto::TrainingSpec& training, Range replicas,
       int64_t max_bytes);
  Feed(const Feed&) = delete;
  Feed& operator=(const Feed&) = delete;

  const EpochPlan& epoch_plan() const { return sampler_.epoch_plan(); }

  // Makes the step's samples ready. It is quickest for the step after the last.
  absl::Status Seek(int64_t step);

  // The replica's slice of that step's batch. It may be empty, except for replica 0.
  std::span<const Sample> Slice(int replica) const;

 private:
  struct Window {
    Range steps;
    std::vector<int64_t> indices;  // By step and then by replica.
    Fetched fetched;
  };

  int64_t SamplesBefore(int64_t step, int64_t replica) const;
  void Plan(int64_t step, Window& window);

  const Split& split_;
  Sampler sampler_;
  bool resized_;
  RandomKey crops_;
  int64_t earlier_steps_;
  int all_replicas_;
  Range replicas_;
  int64_t most_steps_ = 1;
  int64_t step_ = 0;
  Window current_;
  Window next_;
  std::future<absl::Status> prefetch_;  // Into next_, so it must end first.
};

}  // namespace podring
