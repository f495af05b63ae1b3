// Tells whether a split has changed, whether it is held or streamed and wherever it is kept.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>

#include "data/dataset.h"
#include "data/joinable_crc.h"
#include "data/sampling/split.h"
#include "proto/checkpoint.pb.h"

namespace podring {

// Of samples in their order.
struct SampleSums {
  JoinableCrc values;
  JoinableCrc labels;
  JoinableCrc targets;

  void Add(const Samples& run);
  void Append(const SampleSums& next);
};

// Reads all of a split that is streamed, with values of `type`. Gives none if that costs too much.
absl::StatusOr<std::optional<SampleSums>> SumIfAffordable(const Reader& reader, ValueType type,
                                                          int threads);

// `split` holds or streams the reader's samples as `type`. Without the sums of the `whole`, this
// reads a few samples, and all labels if they are stored apart and `labelled` says they are used.
absl::StatusOr<proto::SplitChecksums> ChecksumsOf(const Reader& reader, const Split& split,
                                                  ValueType type, bool labelled,
                                                  const std::optional<SampleSums>& whole);

}  // namespace podring
