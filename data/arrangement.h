// From the dimensions that a file has to the [channel][y][x] that a model takes.
#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string_view>
#include <vector>

#include "common/shape.h"
#include "data/formats/source.h"

namespace podring {

inline constexpr int kMostColours = 4;

struct Arrangement {
  Shape shape;
  int interleaved = 1;  // The channels, if each pixel's are stored together.
  bool guessed = false;

  // Reorders samples as they are stored into samples of `shape`.
  void Apply(Samples& samples) const;
};

// The text of --shape: one to three sizes, between "x" or commas.
absl::StatusOr<std::vector<int>> ParseDims(std::string_view text);

// `wanted` is from ParseDims, or empty to go by the source alone.
absl::StatusOr<Arrangement> Arrange(const Description& stored, std::span<const int> wanted);

}  // namespace podring
