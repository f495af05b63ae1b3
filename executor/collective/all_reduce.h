#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <span>
#include <vector>

#include "common/range.h"
#include "executor/collective/ring.h"
#include "executor/collective/segment.h"

namespace podring {

// Sums one array for each replica of a job, with the same bits wherever the replicas run.
//
// The segments are cut into chunks. Chunk c is a left fold over the replicas in ring order,
// starting at replica c mod R. Its partial sum travels from that replica's executor until every
// replica is in it, which brings it back there if the fold began in the middle of that executor's
// range. Its total then travels on until every executor has it. A chunk with a source is a fold of
// that replica alone.
//
// With only two replicas the order cannot matter, so two executors swap their chunks and both add.
// That sends as many bytes in half the hops.
//
// A bf16 chunk is rounded after each replica, whether or not it then crosses a link.
//
// Chunks go their ways independently, so the first are summed while the last are still being
// computed. There is no thread here: work is done inside Offer and Finish.
class AllReduce {
 public:
  // `arrays` has one array for each hosted replica. Only `segments` of them are exchanged, which
  // come in order. Counted ones come last, and only the first array need reach that far.
  AllReduce(Ring ring, std::vector<std::span<float>> arrays, std::span<const Segment> segments);

  // Hands over a `prefix` of every array, and does what can be done without waiting.
  void Offer(int64_t prefix);

  // Hands over the rest and waits. The first array then holds the sum, and the others are spoilt.
  // The next Offer or Finish begins a new round. After a failure the ring is unusable.
  absl::Status Finish();

  // Whether an Offer of the whole length has completed the round, so that Finish will not wait.
  bool done() const { return unfinished_ == 0 && sent_ == outbox_.size() && flushed_; }

 private:
  struct Chunk : Segment {
    int64_t floats = 0;  // Those in use in this round.
    bool first = false;  // Of its segment.
  };

  int64_t length() const { return std::ssize(arrays_.front()); }
  int64_t num_chunks() const { return std::ssize(chunks_); }
  int64_t floats(int64_t chunk) const { return chunks_[chunk].floats; }
  int64_t wire_floats(int64_t chunk) const {
    return chunks_[chunk].bf16 ? CeilDiv(floats(chunk), 2) : floats(chunk);
  }
  bool Swapped(int64_t chunk) const;
  int64_t FirstReplica(int64_t chunk) const;
  // Whether `executor` hosts the last replica of the chunk's fold.
  bool Completes(int executor, int64_t chunk) const;
  float* Values(int64_t replica, int64_t chunk) const;

  bool TakeCount(int64_t chunk, const float* values);
  void RoundInputs(int64_t chunk);
  void Start(int64_t chunk);
  void Continue(int64_t chunk, const float* partial);
  void Complete(int64_t chunk);
  void Fold(int64_t chunk, const float* partial, Range replicas, float* sum) const;
  void Post(int64_t chunk, Frame::Phase phase, const float* values);
  bool CanReceive();
  bool ReceiveOne();
  bool SendOne();
  bool Flush();

  Ring ring_;
  Range hosted_;
  std::vector<std::span<float>> arrays_;
  std::vector<Chunk> chunks_;
  int64_t batch_floats_;

  uint32_t round_ = 0;
  int64_t offered_ = 0;     // Chunks.
  int64_t unfinished_ = 0;  // Chunks whose total is not here yet.
  // Frames point into the arrays, so a full link never stops this executor from receiving, and the
  // ring cannot deadlock.
  std::vector<Frame> outbox_;
  std::vector<float> staged_;  // A bf16 chunk on its way to or from the link.
  size_t sent_ = 0;
  int64_t unflushed_floats_ = 0;
  bool flushed_ = true;
  absl::Status status_;
};

}  // namespace podring
