#include "data/formats/source.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <utility>

#include "common/shape.h"

namespace podring {

int64_t Description::features() const { return ValuesIn(dims); }

absl::StatusOr<std::vector<int32_t>> RandomAccessSource::ReadLabels(Range range) const {
  std::vector<int32_t> labels;
  const int64_t step = samples_per_piece();
  for (int64_t first = range.begin; first < range.end; first += step) {
    ABSL_ASSIGN_OR_RETURN(const Samples run,
                          Read({.begin = first, .end = std::min(first + step, range.end)}));
    labels.insert(labels.end(), run.labels.begin(), run.labels.end());
  }
  return labels;
}

absl::StatusOr<std::vector<float>> RandomAccessSource::ReadTargets(Range range) const {
  ABSL_ASSIGN_OR_RETURN(const std::vector<int32_t> labels, ReadLabels(range));
  return std::vector<float>(labels.begin(), labels.end());
}

int64_t RandomAccessSource::pieces() const { return CeilDiv(size(), samples_per_piece()); }

absl::Status RandomAccessSource::Scan(int64_t piece, Sink sink) const {
  const int64_t first = piece * samples_per_piece();
  const int64_t end = std::min(first + samples_per_piece(), size());
  ABSL_ASSIGN_OR_RETURN(Samples run, Read({.begin = first, .end = end}));
  return sink(std::move(run));
}

int64_t RandomAccessSource::samples_per_piece() const {
  const int64_t values = description().features();
  return CeilDiv(kRunBytes, values * SizeOf(description().type.value_or(ValueType::kFloat)) +
                                description().target_size * SizeOf(ValueType::kFloat));
}

}  // namespace podring
