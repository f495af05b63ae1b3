#include "data/transforms/batch.h"

#include <algorithm>
#include <cstring>

#include "common/for_each_isa.h"

namespace podring {
namespace {

struct Scaling {
  int64_t channels = 0;
  int64_t plane = 0;
  float divisor = 1;
  const float* mean = nullptr;
  const float* std = nullptr;
};

// The default, for which doubling is exact and saves a division.
PODRING_FOR_EACH_ISA void ScalePixels(const uint8_t* bytes, int64_t count, float* into) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) into[i] = (static_cast<float>(bytes[i]) / 255 - 0.5F) * 2;
}

template <typename Value>
[[gnu::always_inline]] inline void ScaleValues(Scaling by, const Value* values, float* into) {
  // A flat row has a channel for each value, so its vectors run across channels.
  if (by.plane == 1) {
#pragma omp simd
    for (int64_t i = 0; i < by.channels; ++i) {
      into[i] = (static_cast<float>(values[i]) / by.divisor - by.mean[i]) / by.std[i];
    }
    return;
  }
  for (int64_t channel = 0; channel < by.channels; ++channel) {
    const float mean = by.mean[channel];
    const float deviation = by.std[channel];
#pragma omp simd
    for (int64_t i = channel * by.plane; i < (channel + 1) * by.plane; ++i) {
      into[i] = (static_cast<float>(values[i]) / by.divisor - mean) / deviation;
    }
  }
}

PODRING_FOR_EACH_ISA void ScaleSample(const Scaling& by, ValueType type, const uint8_t* values,
                                      float* into) {
  if (type == ValueType::kByte) {
    ScaleValues(by, values, into);
  } else {
    ScaleValues(by, reinterpret_cast<const float*>(values), into);
  }
}

void PrefetchBytes(const uint8_t* bytes, int64_t count) {
  for (int64_t i = 0; i < count; i += 64) __builtin_prefetch(bytes + i);
}

std::vector<float> ByChannel(const google::protobuf::RepeatedField<double>& numbers, int channels) {
  std::vector<float> floats(numbers.begin(), numbers.end());
  floats.resize(channels, static_cast<float>(numbers[0]));
  return floats;
}

}  // namespace

Batcher::Batcher(const Shape& shape, ValueType type, const proto::Normalization& resolved,
                 const proto::Augmentation& augmentation, std::optional<ImageMap> label_map)
    : shape_(shape),
      type_(type),
      augmentation_(augmentation),
      label_map_(label_map),
      divisor_(static_cast<float>(resolved.divisor())),
      mean_(ByChannel(resolved.mean(), shape.channels)),
      std_(ByChannel(resolved.std(), shape.channels)),
      black_(shape.channels) {
  for (int channel = 0; channel < shape.channels; ++channel) {
    black_[channel] = (0 - mean_[channel]) / std_[channel];
  }
  if (resolved.mean_size() > 1 || resolved.std_size() > 1) return;
  const auto is = [&](ValueType of, float divisor, float mean, float deviation) {
    return type == of && divisor_ == divisor && mean_[0] == mean && std_[0] == deviation;
  };
  method_ = Method::kAllAlike;
  if (is(ValueType::kFloat, 1, 0, 1)) method_ = Method::kCopy;
  if (is(ValueType::kByte, 255, 0.5F, 0.5F)) method_ = Method::kPixels;
}

void Batcher::Gather(std::span<const Sample> samples, std::optional<RandomKey> key,
                     float* batch) const {
  const int64_t size = shape_.size();
  const std::span<const float> padding = label_map_ ? std::span<const float>() : black_;
  for (int64_t i = 0; i < std::ssize(samples); ++i) {
    // Shuffled samples come from main memory, and the hardware cannot guess which is next.
    if (i + 2 < std::ssize(samples)) PrefetchBytes(samples[i + 2].values, size);
    Normalize(samples[i].values, batch + i * size);
    if (key) Augment(augmentation_, shape_, padding, key->Child(i), batch + i * size);
  }
}

void Batcher::MoveLabels(RandomKey key, std::span<float> labels) const {
  if (!label_map_) return;
  const int64_t size = label_map_->size();
  for (int64_t i = 0; i < std::ssize(labels) / size; ++i) {
    MoveMap(augmentation_, shape_, *label_map_, key.Child(i), labels.data() + i * size);
  }
}

void Batcher::Normalize(const uint8_t* values, float* into) const {
  if (method_ == Method::kCopy) {
    std::memcpy(into, values, shape_.size() * sizeof(float));
  } else if (method_ == Method::kPixels) {
    ScalePixels(values, shape_.size(), into);
  } else {
    const bool alike = method_ == Method::kAllAlike;
    ScaleSample({.channels = alike ? 1 : shape_.channels,
                 .plane = alike ? shape_.size() : shape_.plane(),
                 .divisor = divisor_,
                 .mean = mean_.data(),
                 .std = std_.data()},
                type_, values, into);
  }
}

}  // namespace podring
