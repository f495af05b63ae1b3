#include "executor/collective/all_reduce.h"

#include <absl/log/absl_check.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <utility>

namespace podring {
namespace {

// Fewer new floats than this are not worth a message of their own, unless they are the last.
constexpr int64_t kBucketFloats = 8 * kChunkFloats;

// A link may pass a batch on only when all of it has arrived. In a ring of more than two, large
// batches would each keep one hop busy and leave the others idle.
constexpr int kBatchesInShare = 4;

Steps StepsOf(const Segment& chunk, int64_t number, SumOrder order, int64_t bytes_in_all,
              const ProcessGroup& group) {
  const Placement& placement = group.placement;
  if (order == SumOrder::kRing) {
    return chunk.source ? RingBroadcast(placement, *group.topology, *chunk.source)
                        : RingSum(placement, *group.topology, number);
  }
  const Route route = group.topology->RouteOf(number, bytes_in_all);
  return chunk.source ? TreeBroadcast(placement, route, *chunk.source) : TreeSum(placement, route);
}

}  // namespace

AllReduce::AllReduce(ProcessGroup group, const std::vector<std::span<float>>& arrays,
                     std::span<const Segment> segments, const AllReduceOptions& options)
    : group_(std::move(group)), peers_(group_.topology->peers().size()), interests_(peers_.size()) {
  const Placement& placement = group_.placement;
  const Range hosted = placement.hosted();
  ABSL_CHECK_EQ(std::ssize(arrays), hosted.size());
  const SumOrder order = options.order.value_or(ChooseOrder(segments, placement.replicas));
  const int64_t bytes = WireBytes(segments);
  if (order == SumOrder::kRing && placement.executors > 2) {
    batch_floats_ = bytes / int64_t{sizeof(float)} / placement.executors / kBatchesInShare;
  }

  float* staged = AllocateScratch(kChunkFloats);
  int64_t end = 0;
  for (const Segment& segment : segments) {
    if (segment.range.empty()) continue;
    ABSL_CHECK_LE(std::exchange(end, segment.range.end), segment.range.begin) << "segments overlap";
    ABSL_CHECK(Range{.end = placement.replicas}.contains(segment.source.value_or(0)));
    ABSL_CHECK_LE(end, std::ssize(arrays.back()));
    for (Segment chunk = segment; chunk.range.begin < end; chunk.range.begin += kChunkFloats) {
      chunk.range.end = std::min(chunk.range.begin + kChunkFloats, end);
      const Steps steps = StepsOf(chunk, std::ssize(chunks_), order, bytes, group_);
      std::vector<float*> slots;
      slots.reserve(arrays.size());
      for (const std::span<float> array : arrays) slots.push_back(&array[chunk.range.begin]);
      for (const Step& step : steps) {
        while (step.slot >= std::ssize(slots)) slots.push_back(AllocateScratch(chunk.range.size()));
      }
      AddChunk(chunk.range, steps,
               std::make_unique<DenseOperands>(chunk, hosted, std::move(slots), staged));
    }
  }
  if (options.rows != nullptr) {
    AddChunk({kEverything, kEverything}, TreeSum(placement, group_.topology->shortest_route()),
             std::make_unique<RowOperands>(*options.rows, hosted));
  }
  BeginRound();
}

// Its pages cost nothing unless a frame is set aside there.
float* AllReduce::AllocateScratch(int64_t floats) {
  scratch_bytes_ += floats * int64_t{sizeof(float)};
  return scratch_.emplace_back(std::make_unique_for_overwrite<float[]>(floats)).get();
}

void AllReduce::AddChunk(Range range, const Steps& steps, std::unique_ptr<Operands> operands) {
  Chunk& chunk = chunks_.emplace_back(range, std::move(operands));
  for (const Step& step : steps) {
    chunk.tasks.push_back({step});
    if (step.action == Step::Action::kReceive) ++peers_[step.peer].receives;
  }
}

void AllReduce::BeginRound() {
  offered_ = started_ = waiting_ = finished_ = 0;
  for (Peer& peer : peers_) peer = {.receives = peer.receives, .due = peer.receives};
}

void AllReduce::Offer(int64_t prefix) {
  int64_t ready = offered_;
  int64_t fresh = 0;
  while (ready < std::ssize(chunks_) && chunks_[ready].range.end <= prefix) {
    fresh += chunks_[ready++].range.size();
  }
  if (fresh < kBucketFloats && ready < std::ssize(chunks_)) return;
  offered_ = ready;

  // Taking turns, and starting no chunk while a link is full, keeps what the links hold and each
  // result until it is passed on in the cache.
  for (bool moved = true; moved && status_.ok();) {
    moved = started_ < offered_ && waiting_ == 0;
    if (moved) StartChunk();
    for (int peer = 0; peer < std::ssize(peers_); ++peer) {
      moved |= SendOne(peer);
      moved |= ReceiveOne(peer);
    }
  }
  if (!peers_.empty()) Flush();
}

absl::Status AllReduce::Finish() {
  absl::Duration silence;
  for (Offer(kEverything); status_.ok() && !done(); Offer(kEverything)) {
    const absl::Status woken = Wait();
    if (!absl::IsDeadlineExceeded(woken)) {
      status_ = woken.ok() ? group_.CheckIntact() : woken;
      silence = {};
    } else if (silence += group_.poll_period; silence >= group_.patience) {
      status_ = absl::UnavailableError(absl::StrFormat("the all-reduce stood still for %s",
                                                       absl::FormatDuration(group_.patience)));
    } else {
      status_ = group_.CheckIntact();
    }
  }
  ++round_;
  BeginRound();
  return status_;
}

absl::Status AllReduce::Wait() {
  std::ranges::transform(peers_, interests_.begin(), [](const Peer& peer) {
    return Links::Interest{.frame = peer.due > 0, .room = peer.first_waiting != nullptr};
  });
  return group_.links->Wait(interests_, group_.poll_period);
}

void AllReduce::StartChunk() {
  Chunk& chunk = chunks_[started_++];
  for (Task& task : chunk.tasks) task = {static_cast<const Step&>(task)};
  chunk.next = 0;
  chunk.operands->Begin();
  Advance(chunk);
}

// A link copies what it sends, and a chunk stops until it has. So no later step overwrites that.
void AllReduce::Advance(Chunk& chunk) {
  for (; chunk.next < chunk.tasks.size(); ++chunk.next) {
    const Task& task = chunk.tasks[chunk.next];
    if (task.action == Step::Action::kReceive) {
      if (!task.received) return;
    } else if (task.action != Step::Action::kSend) {
      chunk.operands->Compute(task);
    } else if (Peer& peer = peers_[task.peer]; peer.first_waiting != nullptr || !Send(chunk)) {
      (peer.first_waiting == nullptr ? peer.first_waiting : peer.last_waiting->behind) = &chunk;
      peer.last_waiting = &chunk;
      chunk.behind = nullptr;
      ++waiting_;
      return;
    }
  }
  ++finished_;
}

// Returns whether the link has taken all that the chunk's next step sends.
bool AllReduce::Send(Chunk& chunk) {
  Task& task = chunk.tasks[chunk.next];
  const std::span<const float> values = chunk.operands->Outgoing(task);
  while (task.floats_moved < std::ssize(values)) {
    const int64_t floats = std::min(kChunkFloats, std::ssize(values) - task.floats_moved);
    const Frame frame = {.header = {.round = round_,
                                    .chunk = static_cast<uint32_t>(&chunk - chunks_.data()),
                                    .subtree = static_cast<uint32_t>(task.replicas.begin),
                                    .floats = static_cast<uint32_t>(floats)},
                         .values = &values[task.floats_moved]};
    if (unflushed_floats_ >= batch_floats_) Flush();
    if (!group_.links->TrySend(task.peer, frame)) return false;
    task.floats_moved += floats;
    unflushed_floats_ += floats;
  }
  return true;
}

bool AllReduce::SendOne(int peer) {
  Chunk* chunk = peers_[peer].first_waiting;
  if (chunk == nullptr || !Send(*chunk)) return false;
  peers_[peer].first_waiting = chunk->behind;
  --waiting_;
  ++chunk->next;
  Advance(*chunk);
  return true;
}

bool AllReduce::ReceiveOne(int peer) {
  const std::optional<Frame> frame =
      peers_[peer].due > 0 && status_.ok() ? group_.links->Peek(peer) : std::nullopt;
  if (!frame) return false;
  const auto [round, chunk, subtree, floats] = frame->header;
  const bool known =
      round == round_ && chunk < chunks_.size() && floats > 0 && floats <= kChunkFloats;
  if (known && chunk >= offered_) return false;
  if (known && chunk >= started_) {
    StartChunk();
    return true;
  }
  if (!known || !Deliver(peer, *frame)) {
    status_ = absl::InternalError(absl::StrFormat(
        "in round %d, rank %d sent %d floats as chunk %d of round %d, which fit no step", round_,
        group_.topology->peers()[peer], floats, chunk, round));
  }
  return status_.ok();
}

// Returns whether a step was waiting for such a frame.
bool AllReduce::Deliver(int peer, const Frame& frame) {
  Chunk& chunk = chunks_[frame.header.chunk];
  const auto next = chunk.tasks.begin() + static_cast<ptrdiff_t>(chunk.next);
  const auto task = std::find_if(next, chunk.tasks.end(), [&](const Task& task) {
    return task.action == Step::Action::kReceive && !task.received && task.peer == peer &&
           task.replicas.begin == frame.header.subtree;
  });
  if (task == chunk.tasks.end()) return false;

  const std::span values(frame.values, frame.header.floats);
  const auto add = task + 1;
  if (task == next && add != chunk.tasks.end() && add->action == Step::Action::kAdd &&
      add->operand == task->slot && chunk.operands->AddFrame(*add, values)) {
    task->received = true;
    chunk.next += 2;
  } else {
    const Operands::Received received = chunk.operands->Store(*task, task->floats_moved, values);
    if (received == Operands::Received::kMalformed) return false;
    task->floats_moved += frame.header.floats;
    task->received = received == Operands::Received::kAll;
  }
  group_.links->Pop(peer);
  if (task->received) --peers_[peer].due;
  if (task->received && task == next) Advance(chunk);
  return true;
}

void AllReduce::Flush() {
  flushed_ = group_.links->Flush();
  unflushed_floats_ = 0;
}

}  // namespace podring
