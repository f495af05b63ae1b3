#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>

#include "common/shape.h"
#include "data/formats/samples.h"
#include "storage/storage.h"

namespace podring {

// What one file of a prepared dataset will hold.
struct PartSpec {
  Shape shape;
  ValueType type = ValueType::kByte;
  int classes = 0;      // In the whole dataset.
  int64_t samples = 0;  // May be 0.
};

// Encodes samples into a file, so that the format's reader gives back the very same bits.
class PartWriter {
 public:
  virtual ~PartWriter() = default;

  // The samples are of the spec's type, as [sample][channel][y][x], and come to its count in all.
  virtual absl::Status Append(const Samples& samples) = 0;

  // Writes what is left. The caller commits the file.
  virtual absl::Status Finish() = 0;
};

// Each format that can be written has a function of this type. `file` outlives the writer.
using NewPartWriter = absl::StatusOr<std::unique_ptr<PartWriter>> (*)(const PartSpec& spec,
                                                                      storage::Writer& file);

}  // namespace podring
