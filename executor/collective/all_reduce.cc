#include "executor/collective/all_reduce.h"

#include <absl/log/absl_check.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "executor/collective/chunk_arithmetic.h"

namespace podring {
namespace {

// Fewer new floats than this are not worth a message of their own, unless they are the last.
constexpr int64_t kBucketFloats = 8 * kChunkFloats;

// A link may pass a batch on only when all of it has arrived. In a ring of more than two, large
// batches would each keep one hop busy and leave the others idle.
int64_t BatchFloats(std::span<const Segment> segments, int executors) {
  constexpr int kBatchesInShare = 4;
  if (executors <= 2) return std::numeric_limits<int64_t>::max();
  int64_t floats = 0;
  for (const Segment& segment : segments) floats += segment.range.size();
  return std::max(kChunkFloats, floats / executors / kBatchesInShare);
}

}  // namespace

AllReduce::AllReduce(Ring ring, std::vector<std::span<float>> arrays,
                     std::span<const Segment> segments)
    : ring_(std::move(ring)),
      hosted_(ring_.placement.hosted()),
      arrays_(std::move(arrays)),
      batch_floats_(BatchFloats(segments, ring_.placement.executors)) {
  ABSL_CHECK_EQ(std::ssize(arrays_), hosted_.size());
  int64_t end = 0;
  for (const Segment& segment : segments) {
    const Range range = segment.range;
    if (range.empty()) continue;
    ABSL_CHECK_LE(std::exchange(end, range.end), range.begin) << "segments overlap";
    ABSL_CHECK(Range{.end = ring_.placement.replicas}.contains(segment.source.value_or(0)));
    ABSL_CHECK_LE(end, std::ssize(segment.counted ? arrays_.front() : arrays_.back()));
    for (int64_t begin = range.begin; begin < range.end; begin += kChunkFloats) {
      Chunk& chunk = chunks_.emplace_back(segment, std::min(kChunkFloats, range.end - begin),
                                          begin == range.begin);
      chunk.range = {.begin = begin, .end = begin + chunk.floats};
    }
  }
  unfinished_ = num_chunks();
  if (std::ranges::any_of(chunks_, &Segment::bf16)) staged_.resize(kChunkFloats);
  outbox_.reserve(2 * num_chunks());  // A chunk leaves at most once in each phase.
}

void AllReduce::Offer(int64_t prefix) {
  int64_t ready = offered_;
  int64_t fresh = 0;
  while (ready < num_chunks() && chunks_[ready].range.end <= prefix) fresh += floats(ready++);
  if (fresh < kBucketFloats && ready < num_chunks()) return;
  while (offered_ < ready) {
    const int64_t chunk = offered_++;
    if (chunks_[chunk].bf16) RoundInputs(chunk);
    if (Swapped(chunk)) {
      Post(chunk, Frame::Phase::kPartial, Values(hosted_.begin, chunk));
    } else if (hosted_.contains(FirstReplica(chunk)) && chunks_[chunk].counted) {
      ABSL_CHECK(TakeCount(chunk, Values(hosted_.begin, chunk)));
      if (floats(chunk) > 0) Complete(chunk);
    } else if (hosted_.contains(FirstReplica(chunk))) {
      Start(chunk);
    }
  }
  if (ring_.placement.executors == 1) return;
  // Taking turns keeps what the link holds, and each result until it is passed on, in the cache.
  for (bool moved = true; moved;) {
    moved = SendOne();
    moved |= ReceiveOne();
  }
  flushed_ = Flush();
}

absl::Status AllReduce::Finish() {
  absl::Duration silence;
  for (Offer(length()); status_.ok() && !done(); Offer(length())) {
    const absl::Status woken = ring_.link->Wait(
        {.frame = CanReceive(), .room = sent_ < outbox_.size() || !flushed_}, ring_.poll_period);
    if (!absl::IsDeadlineExceeded(woken)) {
      status_ = woken.ok() ? ring_.CheckIntact() : woken;
      silence = {};
    } else if (silence += ring_.poll_period; silence >= ring_.patience) {
      status_ = absl::UnavailableError(
          absl::StrFormat("the ring stood still for %s", absl::FormatDuration(ring_.patience)));
    } else {
      status_ = ring_.CheckIntact();
    }
  }
  ++round_;
  offered_ = 0;
  unfinished_ = num_chunks();
  outbox_.clear();
  sent_ = 0;
  return status_;
}

bool AllReduce::Swapped(int64_t chunk) const {
  return ring_.placement.replicas == 2 && ring_.placement.executors == 2 && !chunks_[chunk].source;
}

int64_t AllReduce::FirstReplica(int64_t chunk) const {
  return chunks_[chunk].source.value_or(chunk % ring_.placement.replicas);
}

bool AllReduce::Completes(int executor, int64_t chunk) const {
  const int64_t last = chunks_[chunk].source.value_or((chunk + ring_.placement.replicas - 1) %
                                                      ring_.placement.replicas);
  return ring_.placement.Hosted(executor).contains(last);
}

float* AllReduce::Values(int64_t replica, int64_t chunk) const {
  return &arrays_[replica - hosted_.begin][chunks_[chunk].range.begin];
}

// If the chunk begins a counted segment, sizes that segment's chunks. False if the count is past
// it.
bool AllReduce::TakeCount(int64_t chunk, const float* values) {
  if (!chunks_[chunk].counted || !chunks_[chunk].first) return true;
  int64_t left = int64_t{1} + std::bit_cast<uint32_t>(*values);
  do {
    left -= chunks_[chunk].floats = std::min(left, chunks_[chunk].range.size());
    if (floats(chunk) == 0) --unfinished_;
    ++chunk;
  } while (chunk < num_chunks() && !chunks_[chunk].first);
  return left == 0;
}

void AllReduce::RoundInputs(int64_t chunk) {
  for (int64_t replica = hosted_.begin; replica < hosted_.end; ++replica) {
    if (chunks_[chunk].source.value_or(replica) != replica) continue;
    RoundAllToBf16(Values(replica, chunk), floats(chunk));
  }
}

void AllReduce::Start(int64_t chunk) {
  const int64_t first = FirstReplica(chunk);
  float* partial = Values(first, chunk);
  if (chunks_[chunk].source) {
    if (first != hosted_.begin) std::copy_n(partial, floats(chunk), Values(hosted_.begin, chunk));
    Complete(chunk);
    return;
  }
  Fold(chunk, partial, {.begin = first + 1, .end = hosted_.end}, partial);
  if (ring_.placement.executors > 1) {
    Post(chunk, Frame::Phase::kPartial, partial);
  } else {
    Continue(chunk, partial);
  }
}

void AllReduce::Continue(int64_t chunk, const float* partial) {
  const int64_t first = FirstReplica(chunk);
  const Range missing = {.begin = hosted_.begin,
                         .end = hosted_.contains(first) ? first : hosted_.end};
  float* sum = Values(hosted_.begin, chunk);
  Fold(chunk, partial, missing, sum);
  if (Completes(ring_.placement.rank, chunk)) {
    Complete(chunk);
  } else {
    Post(chunk, Frame::Phase::kPartial, sum);
  }
}

void AllReduce::Complete(int64_t chunk) {
  --unfinished_;
  if (!Completes((ring_.placement.rank + 1) % ring_.placement.executors, chunk)) {
    Post(chunk, Frame::Phase::kTotal, Values(hosted_.begin, chunk));
  }
}

// Leaves `sum` alone if there are no replicas to add.
void AllReduce::Fold(int64_t chunk, const float* partial, Range replicas, float* sum) const {
  for (int64_t replica = replicas.begin; replica < replicas.end; ++replica) {
    AddFloats(std::exchange(partial, sum), Values(replica, chunk), floats(chunk), sum);
    if (chunks_[chunk].bf16) RoundAllToBf16(sum, floats(chunk));
  }
}

void AllReduce::Post(int64_t chunk, Frame::Phase phase, const float* values) {
  outbox_.push_back({.header = {.round = round_,
                                .chunk = static_cast<uint32_t>(chunk),
                                .phase = phase,
                                .floats = static_cast<uint32_t>(wire_floats(chunk))},
                     .values = values});
}

bool AllReduce::CanReceive() {
  if (unfinished_ == 0 || !status_.ok()) return false;  // Further frames are of the next round.
  if (sent_ == outbox_.size()) return true;
  // A swap's sum overwrites this executor's part, which must have left first. Two executors send
  // their chunks in order, so they never both wait here.
  const std::optional<Frame> frame = ring_.link->Peek();
  const uint32_t chunk = frame ? frame->header.chunk : 0;
  return !frame || chunk >= num_chunks() || !Swapped(chunk) || chunk < outbox_[sent_].header.chunk;
}

bool AllReduce::ReceiveOne() {
  const std::optional<Frame> frame = ring_.link->Peek();
  if (!frame || !CanReceive()) return false;
  const auto [round, chunk, phase, size] = frame->header;
  const bool known =
      round == round_ && chunk < num_chunks() && size > 0 && phase <= Frame::Phase::kTotal;
  if (known && chunk >= offered_) return false;
  if (!known || !TakeCount(chunk, frame->values) || size != wire_floats(chunk)) {
    status_ = absl::InternalError(absl::StrFormat(
        "in round %d the ring got %d floats as chunk %d of round %d", round_, size, chunk, round));
    return false;
  }

  const float* values = frame->values;
  if (chunks_[chunk].bf16) {
    UnpackBf16(std::exchange(values, staged_.data()), floats(chunk), staged_.data());
  }
  if (Swapped(chunk)) {
    Fold(chunk, values, hosted_, Values(hosted_.begin, chunk));
    --unfinished_;
  } else if (phase == Frame::Phase::kPartial) {
    Continue(chunk, values);
  } else {
    std::copy_n(values, floats(chunk), Values(hosted_.begin, chunk));
    Complete(chunk);
  }
  ring_.link->Pop();
  return true;
}

bool AllReduce::SendOne() {
  if (sent_ == outbox_.size() || (unflushed_floats_ >= batch_floats_ && !Flush())) return false;
  Frame frame = outbox_[sent_];
  if (const int64_t chunk = frame.header.chunk; chunks_[chunk].bf16) {
    PackBf16(std::exchange(frame.values, staged_.data()), floats(chunk), staged_.data());
  }
  if (!ring_.link->TrySend(frame)) return false;
  unflushed_floats_ += frame.header.floats;
  ++sent_;
  return true;
}

bool AllReduce::Flush() {
  if (!ring_.link->Flush()) return false;
  unflushed_floats_ = 0;
  return true;
}

}  // namespace podring
