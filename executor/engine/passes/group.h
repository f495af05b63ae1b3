#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "executor/engine/ops/op.h"

namespace podring {

// Calls that one stage computes, or a run of strided ones.
struct Group {
  // What its match is: an op's, the fused stage, or a run of strided stages.
  enum Kind : uint8_t { kPattern, kFused, kStrided };

  std::vector<int> calls;      // By index, in order.
  std::optional<Match> match;  // None if they are LibTorch's.
  std::vector<int> inputs;     // The ids of the values that come from other groups or are given,
  std::vector<int> outputs;    // and of those that later groups or the caller read.
  Kind kind = kPattern;

  bool takes_any_calls() const { return !match || kind != kPattern; }
  bool is_view() const { return !takes_any_calls() && !match->make; }
};

}  // namespace podring
