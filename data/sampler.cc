#include "data/sampler.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/random.h"

namespace podring {

Schedule::Schedule(const proto::TrainingSpec& training, int64_t samples)
    : samples_(samples),
      batch_size_(training.batch_size()),
      steps_per_epoch_(CeilDiv(samples, batch_size_)),
      steps_(steps_per_epoch_ * training.epochs()) {
  if (training.max_steps() > 0) steps_ = std::min(steps_, training.max_steps());
}

Range Schedule::Batch(int64_t step) const {
  const int64_t begin = step % steps_per_epoch_ * batch_size_;
  return {.begin = begin, .end = std::min(begin + batch_size_, samples_)};
}

Sampler::Sampler(const proto::TrainingSpec& training, int64_t samples)
    : schedule_(training, samples),
      replicas_(training.replicas()),
      shuffle_(training.shuffle()),
      seed_(training.seed()),
      order_(samples) {}

std::span<const int64_t> Sampler::Samples(int64_t step, int replica) {
  if (schedule_.epoch(step) != ordered_epoch_) Order(schedule_.epoch(step));
  const Range slice = schedule_.Batch(step).Part(replica, replicas_);
  return std::span(order_).subspan(slice.begin, slice.size());
}

// Fisher-Yates by hand, because std::shuffle's order differs between standard libraries.
void Sampler::Order(int64_t epoch) {
  ordered_epoch_ = epoch;
  std::iota(order_.begin(), order_.end(), 0);
  if (!shuffle_) return;
  const RandomKey key = RandomKey(seed_, RandomUse::kShuffle).Child(epoch);
  for (size_t i = 1; i < order_.size(); ++i) {
    std::swap(order_[i], order_[key.Child(i).Below(i + 1)]);
  }
}

}  // namespace podring
