#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/formats/source.h"

namespace podring {

// How often each label occurs. Errors are INVALID_ARGUMENT, and name the label but not its file.
class LabelCounts {
 public:
  // Labels that follow those added so far. Each is in [0, kMaxClasses).
  void Add(std::span<const int32_t> labels);
  // Samples whose place is not known.
  void Add(int32_t label, int64_t samples);

  const std::vector<int64_t>& counts() const { return counts_; }  // Up to the largest label.
  int64_t samples() const { return samples_; }

  absl::Status CheckBelow(int classes) const;

  // The largest label, plus one. There must be at least one label.
  //
  // Few formats record the class count, so a corrupt label would silently widen the model. The
  // largest label is therefore out of range if it is above 9 and either of these holds:
  // - Most labels below it are unused, though the used ones average two samples or more.
  // - It has one sample, and every other label in use has at least twenty.
  absl::StatusOr<int> CountClasses() const;

 private:
  std::string DescribeLargest() const;

  std::vector<int64_t> counts_;
  int64_t samples_ = 0;
  int64_t first_of_largest_ = -1;
};

// The errors of these two name the file.
absl::StatusOr<int> ClassesOf(const Description& train, const LabelCounts& labels);
absl::Status CheckLabels(const Description& split, const LabelCounts& labels, int classes);

}  // namespace podring
