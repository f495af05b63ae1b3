#include "data/sampling/sampler.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace podring {
namespace {

constexpr int64_t kBlockBytes = 256 << 10;
// A window mixes at least this many blocks, in all and for each replica.
constexpr int64_t kWindowBlocks = 128;
constexpr int64_t kReplicaBlocks = 16;
// Among pieces, it has this much for each replica, which is about a row group, up to a limit for
// all.
constexpr int64_t kPieceShareBytes = 96 << 20;
constexpr int64_t kMostWindowSamples = 1 << 23;

// Fisher-Yates by hand, because std::shuffle's order differs between standard libraries.
void Permute(std::span<int64_t> values, RandomKey key) {
  for (size_t i = 1; i < values.size(); ++i) {
    std::swap(values[i], values[key.Child(i).Below(i + 1)]);
  }
}

}  // namespace

EpochPlan::EpochPlan(const proto::TrainingSpec& training, int64_t samples)
    : samples_(samples),
      batch_size_(training.batch_size()),
      steps_per_epoch_(training.drop_last() && samples >= batch_size_
                           ? samples / batch_size_
                           : CeilDiv(samples, batch_size_)),
      steps_(steps_per_epoch_ * training.epochs()) {
  if (training.max_steps() > 0) steps_ = std::min(steps_, training.max_steps());
}

Range EpochPlan::Batch(int64_t step) const {
  const int64_t begin = step % steps_per_epoch_ * batch_size_;
  return {.begin = begin, .end = std::min(begin + batch_size_, samples_)};
}

Sampler::Sampler(const proto::TrainingSpec& training, int64_t samples, int64_t sample_bytes,
                 std::vector<int64_t> piece_ends)
    : epoch_plan_(training, samples),
      samples_(samples),
      replicas_(training.replicas()),
      shuffle_(training.shuffle()),
      seed_(training.seed()),
      earlier_epochs_(training.origin().epochs()),
      in_blocks_(shuffle_ && ShufflesInBlocks(samples, sample_bytes)),
      piece_ends_(in_blocks_ ? std::move(piece_ends) : std::vector<int64_t>()),
      block_samples_(CeilDiv(kBlockBytes, sample_bytes + kStreamedSampleOverhead)),
      window_steps_(
          CeilDiv(piece_ends_.empty()
                      ? std::max(kWindowBlocks, kReplicaBlocks * replicas_) * block_samples_
                      : std::min(kPieceShareBytes / kBlockBytes * block_samples_ * replicas_,
                                 kMostWindowSamples),
                  training.batch_size())) {
  if (shuffle_)
    blocks_.resize(!in_blocks_           ? samples
                   : piece_ends_.empty() ? samples / block_samples_
                                         : std::ssize(piece_ends_));
  if (shuffle_ && !in_blocks_) return;
  window_.resize(std::min(window_steps_ * training.batch_size(), samples));
  if (in_blocks_) share_.reserve(window_.size() / replicas_ + window_steps_);
}

Range Sampler::WindowOf(int64_t step) const {
  const int64_t in_epoch = step % epoch_plan_.steps_per_epoch();
  const int64_t begin = step - in_epoch % window_steps_;
  return {.begin = begin,
          .end = std::min(begin + window_steps_, step - in_epoch + epoch_plan_.steps_per_epoch())};
}

std::span<const int64_t> Sampler::Samples(int64_t step, int replica) {
  if (epoch_plan_.epoch(step) != ordered_epoch_) OrderEpoch(step);
  const Range slice = epoch_plan_.Batch(step).Part(replica, replicas_);
  if (window_.empty()) return std::span(blocks_).subspan(slice.begin, slice.size());

  if (!ordered_steps_.contains(step)) OrderWindow(WindowOf(step));
  return std::span(window_).subspan(slice.begin - epoch_plan_.Batch(ordered_steps_.begin).begin,
                                    slice.size());
}

RandomKey Sampler::KeyOf(int64_t step) const {
  return RandomKey(seed_, RandomUse::kShuffle).Child(earlier_epochs_ + epoch_plan_.epoch(step));
}

void Sampler::OrderEpoch(int64_t step) {
  ordered_epoch_ = epoch_plan_.epoch(step);
  std::iota(blocks_.begin(), blocks_.end(), 0);
  Permute(blocks_, KeyOf(step));
  ordered_ends_.resize(piece_ends_.size());
  for (int64_t place = 0, end = 0; place < std::ssize(piece_ends_); ++place) {
    const int64_t piece = blocks_[place];
    ordered_ends_[place] = end += piece_ends_[piece] - (piece == 0 ? 0 : piece_ends_[piece - 1]);
  }
}

void Sampler::AddToShare(Range positions, int64_t rotation) {
  int64_t place = std::ranges::upper_bound(ordered_ends_, positions.begin) - ordered_ends_.begin();
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    if (piece_ends_.empty()) {
      place = position / block_samples_;
      const int64_t block = place < std::ssize(blocks_) ? blocks_[place] : place;
      share_.push_back((block * block_samples_ + position % block_samples_ + rotation) % samples_);
      continue;
    }
    while (position >= ordered_ends_[place]) ++place;
    share_.push_back(piece_ends_[blocks_[place]] - (ordered_ends_[place] - position));
  }
}

void Sampler::OrderWindow(Range steps) {
  ordered_steps_ = steps;
  const int64_t start = epoch_plan_.Batch(steps.begin).begin;
  if (!in_blocks_) {
    std::iota(window_.begin(), window_.end(), start);
    return;
  }

  const RandomKey key = KeyOf(steps.begin).Child(0);  // The one child that Permute leaves alone.
  const auto rotation = static_cast<int64_t>(key.Below(samples_));
  int64_t position = start;
  for (int replica = 0; replica < replicas_; ++replica) {
    const auto slice = [&](int64_t step) {
      return epoch_plan_.Batch(step).Part(replica, replicas_);
    };
    share_.clear();
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      AddToShare({.begin = position, .end = position + slice(step).size()}, rotation);
      position += slice(step).size();
    }
    Permute(share_, key.Child(start).Child(replica));
    auto next = share_.begin();
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      next = std::ranges::copy_n(next, slice(step).size(),
                                 window_.begin() + (slice(step).begin - start))
                 .in;
    }
  }
}

}  // namespace podring
