#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "common/shape.h"

namespace podring {

// Samples stay bytes; they are scaled when a batch is gathered.
struct Split {
  std::vector<uint8_t> pixels;  // [sample][channel][y][x]
  std::vector<int32_t> labels;  // Each in [0, classes).

  int64_t size() const { return static_cast<int64_t>(labels.size()); }
};

struct Dataset {
  Shape shape;
  int classes = 0;
  Split train;  // Never empty.
  Split test;
};

// Reads the dataset at `uri` into memory. `max_bytes` bounds what it may take; 0 stands for the
// machine's memory. A fault in the files is INVALID_ARGUMENT or NOT_FOUND, and names the file.
absl::StatusOr<Dataset> LoadDataset(const std::string& uri, int64_t max_bytes);

}  // namespace podring
