#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/random.h"
#include "common/range.h"
#include "proto/job.pb.h"

namespace podring {

// How a job's steps fall into epochs. An epoch's last batch may be short, unless it is dropped.
class EpochPlan {
 public:
  EpochPlan(const proto::TrainingSpec& training, int64_t samples);

  int64_t steps() const { return steps_; }
  int64_t epoch(int64_t step) const { return step / steps_per_epoch_; }
  int64_t steps_per_epoch() const { return steps_per_epoch_; }
  bool EndsEpoch(int64_t step) const { return (step + 1) % steps_per_epoch_ == 0; }

  // The step's global batch, as positions in its epoch's order.
  Range Batch(int64_t step) const;

 private:
  int64_t samples_;
  int64_t batch_size_;
  int64_t steps_per_epoch_;
  int64_t steps_;
};

// The sizes from here on, and those in sampler.cc, decide the order and so the trained weights.
inline constexpr int64_t kMaxFullShuffleBytes = 256 << 20;
inline constexpr int64_t kStreamedSampleOverhead = 64;  // What it takes to keep track of one.

constexpr bool ShufflesInBlocks(int64_t samples, int64_t sample_bytes) {
  return samples * sample_bytes > kMaxFullShuffleBytes;
}

// Says which samples a replica takes in a step: a pure function of the training spec and the
// split's size, whether or not the split is streamed.
//
// A small split is permuted whole. A large one is cut into blocks of neighbours, at other places
// in each epoch, and the blocks are permuted. For each window of steps every replica then takes
// the next stretch of them and permutes its samples, so that no block is needed by all. If it can
// be read only by pieces, as Parquet by row groups, those are its blocks, and its windows are
// longer.
class Sampler {
 public:
  Sampler(const proto::TrainingSpec& training, int64_t samples, int64_t sample_bytes,
          std::vector<int64_t> piece_ends = {});

  const EpochPlan& epoch_plan() const { return epoch_plan_; }

  // The steps of the window that has `step`. They are of one epoch.
  Range WindowOf(int64_t step) const;

  // The replica's slice of the step's batch. It may be empty, except for replica 0.
  // Valid until a call for a step of another window.
  std::span<const int64_t> Samples(int64_t step, int replica);

 private:
  RandomKey KeyOf(int64_t step) const;
  void OrderEpoch(int64_t step);
  void OrderWindow(Range steps);
  // Appends the samples at these positions of the epoch's order of blocks.
  void AddToShare(Range positions, int64_t rotation);

  EpochPlan epoch_plan_;
  int64_t samples_;
  int replicas_;
  bool shuffle_;
  uint64_t seed_;
  int64_t earlier_epochs_;
  bool in_blocks_;
  std::vector<int64_t> piece_ends_;  // Empty unless pieces are the blocks.
  int64_t block_samples_;
  int64_t window_steps_;

  std::vector<int64_t> blocks_;  // The order of an epoch's whole blocks, or else of its samples.
  std::vector<int64_t> ordered_ends_;  // Of the pieces, in that order.
  int64_t ordered_epoch_ = -1;
  std::vector<int64_t> window_;  // A window's samples, by step and then by replica.
  std::vector<int64_t> share_;   // Scratch.
  Range ordered_steps_;
};

}  // namespace podring
