#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <limits>
#include <map>
#include <vector>

#include "data/dataset.h"
#include "data/labels.h"

namespace podring {

struct Moments {
  int64_t count = 0;
  double mean = 0;
  double squared_deviations = 0;
  float least = std::numeric_limits<float>::infinity();
  float most = -std::numeric_limits<float>::infinity();

  void Merge(const Moments& other);
  double deviation() const;
};

// What one pass over a split finds in its first input and its labels.
struct Statistics {
  static constexpr int kExampleClasses = 32;
  static constexpr int kExamplesPerClass = 12;

  bool floats = false;  // Whether the first input has any value that is not a byte.
  LabelCounts labels;
  Moments numbers;                // Of all labels, if they are numbers.
  std::vector<Moments> channels;  // One for all values, unless they are images of a few colours.
  // The first few samples of the first few classes, by label, if asked for.
  std::map<int32_t, std::vector<std::vector<float>>> examples;
};

absl::StatusOr<Statistics> Measure(const Reader& reader, int threads, bool with_examples);

}  // namespace podring
