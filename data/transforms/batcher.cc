#include "data/transforms/batcher.h"

#include <algorithm>
#include <cstring>

#include "common/for_each_isa.h"
#include "data/transforms/color_jitter.h"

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

PODRING_FOR_EACH_ISA void ScaleSample(const Scaling& by, DType dtype, const uint8_t* values,
                                      float* into) {
  if (dtype == DType::kUInt8) {
    ScaleValues(by, values, into);
  } else {
    ScaleValues(by, reinterpret_cast<const float*>(values), into);
  }
}

void PrefetchBytes(const uint8_t* bytes, int64_t count) {
  for (int64_t i = 0; i < count; i += 64) __builtin_prefetch(bytes + i);
}

// A table's rows are short, so many must be on their way from memory at once.
template <typename From, typename To>
void CastRows(std::span<const Sample> samples, size_t field, int64_t size, To* into) {
  constexpr size_t kAhead = 16;
  const auto row = [&](size_t i) { return samples[i].values(field, size * sizeof(From)); };
  for (size_t i = 0; i < std::min(kAhead, samples.size()); ++i) __builtin_prefetch(row(i));
  for (size_t i = 0; i < samples.size(); ++i, into += size) {
    if (i + kAhead < samples.size()) {
      PrefetchBytes(row(i + kAhead), size * sizeof(From));
      __builtin_prefetch(row(i + kAhead) + size * sizeof(From) - 1);
    }
    const auto* values = reinterpret_cast<const From*>(row(i));
    for (int64_t j = 0; j < size; ++j) into[j] = static_cast<To>(values[j]);
  }
}

std::vector<float> ByChannel(const google::protobuf::RepeatedField<double>& numbers, int channels) {
  std::vector<float> floats(numbers.begin(), numbers.end());
  floats.resize(channels, static_cast<float>(numbers[0]));
  return floats;
}

}  // namespace

absl::Status CheckJitter(const proto::Augmentation& augmentation, const LoadedData& data) {
  for (int i = 0; i < data.schema.inputs_size() && augmentation.has_color_jitter(); ++i) {
    if (!data.schema.inputs(i).pixels() || data.types[i].dtype == DType::kUInt8) continue;
    return absl::InvalidArgumentError(
        "--color-jitter needs images of 8 bits, with whole values from 0 to 255; leave it out");
  }
  return absl::OkStatus();
}

Batcher::Batcher(Options options) : options_(std::move(options)), size_(options_.held.size()) {
  if (options_.map || options_.interleaved > 1) scratch_.resize(2 * size_);
  if (!options_.normalization) return;
  if (options_.augmentation.has_color_jitter() && options_.image.size() > 0 &&
      options_.held.dtype == DType::kUInt8)
    jittered_.resize(size_);
  const proto::Normalization& resolved = *options_.normalization;
  const int channels = std::max(resolved.mean_size(), resolved.std_size());
  divisor_ = static_cast<float>(resolved.divisor());
  mean_ = ByChannel(resolved.mean(), channels);
  std_ = ByChannel(resolved.std(), channels);
  for (int channel = 0; channel < options_.image.channels && !options_.has_label_map; ++channel) {
    black_.push_back((0 - mean_[channel % channels]) / std_[channel % channels]);
  }

  const auto is = [&](float divisor, float mean, float deviation) {
    return channels == 1 && divisor_ == divisor && mean_[0] == mean && std_[0] == deviation;
  };
  if (!is(1, 0, 1)) method_ = Method::kScale;
  if (options_.held.dtype == DType::kUInt8 && is(255, 0.5F, 0.5F)) method_ = Method::kPixels;
}

void Batcher::Gather(std::span<const Sample> samples, std::optional<RandomKey> key, void* batch) {
  const int64_t held_bytes = options_.held.bytes();
  const int64_t wanted_bytes = size_ * SizeOf(options_.wanted);
  const bool augments = key && options_.normalization && options_.image.size() > 0;
  if (constexpr int64_t kShortRow = 512;
      held_bytes <= kShortRow && method_ == Method::kCast && scratch_.empty() && !augments) {
    return VisitDType(options_.held.dtype, [&]<typename From>(From) {
      VisitDType(options_.wanted, [&]<typename To>(To) {
        CastRows<From>(samples, options_.field, size_, static_cast<To*>(batch));
      });
    });
  }
  for (int64_t i = 0; i < std::ssize(samples); ++i) {
    // Shuffled samples come from main memory, and the hardware cannot guess which is next.
    if (i + 2 < std::ssize(samples))
      PrefetchBytes(samples[i + 2].values(options_.field, held_bytes), size_);
    const uint8_t* values = samples[i].values(options_.field, held_bytes);
    void* into = static_cast<std::byte*>(batch) + i * wanted_bytes;
    if (key && !jittered_.empty()) {
      std::copy_n(values, size_, jittered_.begin());
      JitterColors(options_.augmentation.color_jitter(), options_.image, JitterKey(key->Child(i)),
                   jittered_.data());
      values = jittered_.data();
    }
    if (!scratch_.empty()) {
      GatherLabel(values, key ? std::optional(key->Child(i)) : std::nullopt, into);
    } else if (method_ == Method::kCast) {
      CastValues(options_.held.dtype, values, size_, options_.wanted, into);
    } else {
      Normalize(values, static_cast<float*>(into));
    }
    if (augments)
      Augment(options_.augmentation, options_.image, black_, key->Child(i),
              static_cast<float*>(into));
  }
}

void Batcher::Normalize(const uint8_t* values, float* into) const {
  if (method_ == Method::kPixels) return ScalePixels(values, size_, into);
  const int64_t channels = std::ssize(mean_);
  ScaleSample({.channels = channels,
               .plane = size_ / channels,
               .divisor = divisor_,
               .mean = mean_.data(),
               .std = std_.data()},
              options_.held.dtype, values, into);
}

void Batcher::GatherLabel(const uint8_t* values, std::optional<RandomKey> key, void* into) {
  float* stored = scratch_.data();
  float* label = stored + size_;
  CastValues(options_.held.dtype, values, size_, DType::kFloat32, stored);
  for (int64_t channel = 0, next = 0; channel < options_.interleaved; ++channel) {
    for (int64_t at = channel; at < size_; at += options_.interleaved) label[next++] = stored[at];
  }
  if (key && options_.map)
    MoveMap(options_.augmentation, options_.image, *options_.map, *key, label);
  CastValues(DType::kFloat32, label, size_, options_.wanted, into);
}

}  // namespace podring
