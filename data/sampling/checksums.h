// Tells whether a split has changed, whether it is held or streamed and wherever it is kept.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <span>
#include <vector>

#include "data/dataset.h"
#include "data/joinable_crc.h"
#include "data/sampling/split.h"
#include "proto/checkpoint.pb.h"

namespace podring {

// Of samples in their order, field by field.
struct SampleSums {
  std::vector<JoinableCrc> fields;
  int64_t samples = 0;

  void Add(const Batch& run);
  void Append(const SampleSums& next);
  // One for all of it, as proto::JobIdentity::Data has it.
  uint32_t Combined(bool has_classes) const;
};

// Reads all of a split that is streamed, as fields of these types. None if that costs too much.
absl::StatusOr<std::optional<SampleSums>> SumIfAffordable(const Reader& reader,
                                                          std::span<const TensorType> types,
                                                          int threads);

// `split` holds or streams the reader's samples as `types`. Without the sums of the `whole`, this
// reads a few samples, and all labels if that is cheap.
absl::StatusOr<proto::SplitChecksums> ChecksumsOf(const Reader& reader, const Split& split,
                                                  std::span<const TensorType> types,
                                                  const std::optional<SampleSums>& whole);

}  // namespace podring
