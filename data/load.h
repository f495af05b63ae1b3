#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/shape.h"
#include "data/split.h"
#include "proto/job.pb.h"

namespace podring {

// A dataset that is ready to train on.
struct LoadedData {
  Shape shape;
  ValueType type = ValueType::kByte;
  int classes = 0;
  std::unique_ptr<Split> train;  // Never empty.
  std::unique_ptr<Split> test;   // Never null.
  int64_t held_bytes = 0;
  std::optional<uint32_t> crc32c;  // Of all samples, if all are held.
  std::vector<std::string> notes;  // For the log.

  int64_t sample_bytes() const { return shape.size() * SizeOf(type); }
};

struct LoadOptions {
  int64_t max_bytes = 0;  // The memory for the samples and the model.
  int threads = 1;
};

// Reads what fits into memory, and arranges to stream the rest. Fails as OpenDataset does, and with
// INVALID_ARGUMENT for a dataset that can be neither held nor streamed.
absl::StatusOr<LoadedData> LoadData(const proto::DataSpec& spec, const LoadOptions& options);

}  // namespace podring
