#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace podring {

inline constexpr int kMaxClasses = 1 << 20;
inline constexpr int64_t kMaxFeatures = 1 << 24;  // In one sample.

// Values that are all whole numbers from 0 to 255 are bytes, however a file spells them.
enum class ValueType : uint8_t { kByte, kFloat };

constexpr int64_t SizeOf(ValueType type) { return type == ValueType::kByte ? 1 : sizeof(float); }

// A run of samples, each with the same number of values.
struct Samples {
  ValueType type = ValueType::kByte;
  std::vector<uint8_t> values;  // [sample][feature] of `type`. Floats are finite.
  std::vector<int32_t> labels;  // Each in [0, kMaxClasses). 0 unless labels are classes.
  std::vector<float> targets;   // [sample][number], if labels are numbers. Finite.

  int64_t size() const { return std::ssize(labels); }

  // For floats only.
  std::span<float> floats() {
    return {reinterpret_cast<float*>(values.data()), values.size() / sizeof(float)};
  }
  std::span<const float> floats() const {
    return {reinterpret_cast<const float*>(values.data()), values.size() / sizeof(float)};
  }

  // Turns floats into bytes, if that loses nothing.
  void Narrow();
  // Turns bytes into floats of the same value.
  void Widen();
};

}  // namespace podring
