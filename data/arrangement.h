// From the dimensions that a file has to those that a model takes: [channel][y][x] for an image.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <vector>

#include "data/formats/source.h"

namespace podring {

inline constexpr int kMostColours = 4;

struct Arrangement {
  std::vector<int64_t> dims;
  int64_t interleaved = 1;  // The channels, if each pixel's are stored together.
  bool guessed = false;

  // Reorders samples as they are stored into samples of `dims`.
  void Apply(Values& values) const;
};

// The text of --shape: one to three sizes, between "x" or commas.
absl::StatusOr<std::vector<int64_t>> ParseDims(std::string_view text);

// By the `shape` that the user gave, or else by the column. Three dims stay as they are if the
// model's `expected` ones are the same, and unless the column is `lone`, also if they are unclear.
absl::StatusOr<Arrangement> Arrange(const Column& stored, absl::Span<const int64_t> shape,
                                    absl::Span<const int64_t> expected, bool lone,
                                    const std::string& uri);

}  // namespace podring
