// Counter-based randomness: a draw is a pure function of what it is for, so there is no generator
// state to save, to lose or to keep in step between executors.
#pragma once

#include <cstdint>

namespace podring {

enum class RandomUse : uint8_t {
  kInitialWeights = 1,
  kShuffle = 2,
  kDropout = 3,
  kHoldOut = 4,
  kAugmentation = 5
};

// A node in a tree of independent random values: RandomKey(seed, use).Child(epoch).Child(i).
class RandomKey {
 public:
  constexpr RandomKey(uint64_t seed, RandomUse use)
      : bits_(RandomKey(Mix(seed)).Child(static_cast<uint64_t>(use)).bits_) {}

  constexpr RandomKey Child(uint64_t index) const {
    return RandomKey(Mix(bits_ + (index + 1) * 0x9e3779b97f4a7c15));
  }

  constexpr uint64_t bits() const { return bits_; }

  // Uniform in [0, bound), with a bias of at most bound / 2^64.
  constexpr uint64_t Below(uint64_t bound) const { return bits_ % bound; }

  // Uniform in [0, 1).
  constexpr float Unit() const { return static_cast<float>(bits_ >> 40) * 0x1p-24F; }

 private:
  explicit constexpr RandomKey(uint64_t bits) : bits_(bits) {}

  // SplitMix64's finalizer.
  static constexpr uint64_t Mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t bits_;
};

}  // namespace podring
