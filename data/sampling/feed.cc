#include "data/sampling/feed.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <utility>

namespace podring {
namespace {

// The other changes to an image draw from the children that are steps.
constexpr uint64_t kCropKeys = uint64_t{1} << 63;
// For two windows of resized images. Each is decoded only once, however short the windows are.
constexpr int64_t kMostResizedBytes = 64 << 20;

}  // namespace

Feed::Feed(const LoadedData& data, const proto::TrainingSpec& training, Range replicas,
           int64_t max_bytes)
    : split_(*data.train),
      // Windows share their rows, so however many there are, they need no shuffling in blocks.
      sampler_(training, split_.size(), data.schema.has_windowing() ? 1 : data.sample_bytes(),
               data.piece_ends),
      resized_(data.resized),
      crops_(RandomKey(training.seed(), RandomUse::kAugmentation).Child(kCropKeys)),
      earlier_steps_(training.origin().steps()),
      all_replicas_(training.replicas()),
      replicas_(replicas) {
  const int64_t per_step = SamplesBefore(0, replicas_.end);
  if (!split_.held() && !(resized_ && data.piece_ends.empty())) {
    const int64_t step_bytes =
        std::max<int64_t>(per_step, 1) * (data.bytes_with_labels() + kStreamedSampleOverhead);
    // Beside the two windows, reading by pieces takes the order and a decoded piece.
    if (!data.piece_ends.empty()) max_bytes /= 2;
    if (resized_) max_bytes = std::min(max_bytes, kMostResizedBytes);
    // Equal shares of a window, because each reads its blocks anew.
    const int64_t window = sampler_.WindowOf(0).size();
    most_steps_ =
        CeilDiv(window, CeilDiv(window, std::max<int64_t>(max_bytes / 2 / step_bytes, 1)));
  }
  for (Window* window : {&current_, &next_}) {
    window->indices.reserve(most_steps_ * per_step);
    window->fetched.indices.reserve(most_steps_ * per_step);
    window->fetched.samples.reserve(most_steps_ * per_step);
  }
}

absl::Status Feed::Seek(int64_t step) {
  step_ = step;
  if (current_.steps.contains(step)) return absl::OkStatus();

  current_.steps = {};
  const bool prefetched = prefetch_.valid();
  if (prefetched) {
    ABSL_RETURN_IF_ERROR(prefetch_.get());
  }
  if (!prefetched || !next_.steps.contains(step)) {
    Plan(step, next_);
    ABSL_RETURN_IF_ERROR(split_.Fetch(next_.indices, next_.fetched));
  }
  std::swap(current_, next_);

  if ((!split_.held() || resized_) && current_.steps.end < epoch_plan().steps()) {
    Plan(current_.steps.end, next_);
    prefetch_ = std::async(std::launch::async,
                           [this] { return split_.Fetch(next_.indices, next_.fetched); });
  }
  return absl::OkStatus();
}

std::span<const Sample> Feed::Slice(int replica) const {
  // Only a window's last step can be short.
  const int64_t first = current_.steps.begin;
  const int64_t start =
      (step_ - first) * SamplesBefore(first, replicas_.end) + SamplesBefore(step_, replica);
  return std::span(current_.fetched.samples)
      .subspan(start, epoch_plan().Batch(step_).Part(replica, all_replicas_).size());
}

// Of this feed's replicas, in one step.
int64_t Feed::SamplesBefore(int64_t step, int64_t replica) const {
  const Range batch = epoch_plan().Batch(step);
  return batch.Part(replica, all_replicas_).begin -
         batch.Part(replicas_.begin, all_replicas_).begin;
}

void Feed::Plan(int64_t step, Window& window) {
  window.steps = {
      .begin = step,
      .end = std::min({step + most_steps_, sampler_.WindowOf(step).end, epoch_plan().steps()})};
  window.indices.clear();
  window.fetched.keys.clear();
  for (; step < window.steps.end; ++step) {
    for (auto replica = static_cast<int>(replicas_.begin); replica < replicas_.end; ++replica) {
      const std::span<const int64_t> slice = sampler_.Samples(step, replica);
      window.indices.insert(window.indices.end(), slice.begin(), slice.end());
      for (size_t i = 0; resized_ && i < slice.size(); ++i)
        window.fetched.keys.push_back(crops_.Child(earlier_steps_ + step).Child(slice[i]));
    }
  }
}

}  // namespace podring
