// Errors here are INVALID_ARGUMENT, and name the sample but not its file.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <span>

namespace podring {

inline constexpr int kMaxClasses = 1 << 20;

absl::Status CheckLabels(std::span<const int32_t> labels, int classes);

// The largest of the training labels, plus one. There must be at least one label.
//
// IDX does not record the class count, so a corrupt label would silently widen the model. The
// largest label is therefore out of range if it is above 9 and either of these holds:
// - Most labels below it are unused, though the used ones average two samples or more.
// - It has one sample, and every other label in use has at least twenty.
absl::StatusOr<int> CountClasses(std::span<const int32_t> labels);

}  // namespace podring
