#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "executor/collective/operands.h"
#include "executor/collective/process_group.h"
#include "executor/collective/schedule.h"
#include "executor/collective/segment.h"

namespace podring {

struct AllReduceOptions {
  RowSum* rows = nullptr;         // Lists of rows to sum as well, always by the tree.
  std::optional<SumOrder> order;  // In place of ChooseOrder's.
};

// Sums one array for each replica of a job, with the same bits wherever the replicas run.
//
// The segments are cut into chunks, and each chunk takes the steps of its schedule as far as it
// can. Chunks do not wait for each other, so the first are summed while the last are still being
// computed. A frame that comes before its step is set aside, so every link drains, and the group
// cannot deadlock. There is no thread here: work is done inside Offer and Finish.
class AllReduce {
 public:
  // As a prefix: the whole arrays, and the rows.
  static constexpr int64_t kEverything = std::numeric_limits<int64_t>::max();

  // `arrays` has one array for each hosted replica. Only `segments` of them are exchanged, which
  // come in order.
  AllReduce(ProcessGroup group, const std::vector<std::span<float>>& arrays,
            std::span<const Segment> segments, const AllReduceOptions& options = {});

  // Hands over a `prefix` of every array, and does what can be done without waiting.
  void Offer(int64_t prefix);

  // Hands over the rest and waits. The first array then holds the sum, and the others are spoilt.
  // The next Offer or Finish begins a new round. After a failure the group is unusable.
  absl::Status Finish();

  // Whether an Offer of everything has completed the round, so that Finish will not wait.
  bool done() const { return finished_ == std::ssize(chunks_) && flushed_; }

  // The most that frames which come early can take.
  int64_t scratch_bytes() const { return scratch_bytes_; }

 private:
  // A step, and how far it has got in this round.
  struct Task : Step {
    int64_t floats_moved = 0;
    bool received = false;
  };

  struct Chunk {
    Range range;  // In the arrays.
    std::unique_ptr<Operands> operands;
    std::vector<Task> tasks;
    size_t next = 0;          // Of its tasks.
    Chunk* behind = nullptr;  // In a peer's queue.
  };

  struct Peer {
    int64_t receives = 0;  // The steps of a round that receive from it.
    int64_t due = 0;       // Those still to come. Further frames are of the next collective.
    // The chunks whose next step waits for room on its link.
    Chunk* first_waiting = nullptr;
    Chunk* last_waiting = nullptr;
  };

  float* AllocateScratch(int64_t floats);
  void AddChunk(Range range, const Steps& steps, std::unique_ptr<Operands> operands);
  void BeginRound();
  void StartChunk();
  void Advance(Chunk& chunk);
  bool Send(Chunk& chunk);
  bool SendOne(int peer);
  bool ReceiveOne(int peer);
  bool Deliver(int peer, const Frame& frame);
  void Flush();
  absl::Status Wait();

  ProcessGroup group_;
  std::vector<Chunk> chunks_;
  std::vector<Peer> peers_;
  std::vector<Links::Interest> interests_;
  std::vector<std::unique_ptr<float[]>> scratch_;
  int64_t scratch_bytes_ = 0;
  int64_t batch_floats_ = kEverything;

  uint32_t round_ = 0;
  // Counts of chunks. They are offered and started in order.
  int64_t offered_ = 0;
  int64_t started_ = 0;
  int64_t waiting_ = 0;
  int64_t finished_ = 0;
  int64_t unflushed_floats_ = 0;
  bool flushed_ = true;
  absl::Status status_;
};

}  // namespace podring
