// What the writer of every format offers.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "data/formats/batch.h"
#include "storage/storage.h"

namespace podring {

// What one file of a prepared dataset will hold.
struct PartSpec {
  struct Field {
    std::string name;
    TensorType type;  // Of a dtype that Values can have.
    friend bool operator==(const Field&, const Field&) = default;
  };

  // Whether each sample is one tensor and then its class, and they have no names of their own.
  bool classified() const { return classes > 0; }

  std::vector<Field> fields;
  int classes = 0;      // In the whole dataset.
  int64_t samples = 0;  // May be 0.
};

// Encodes samples into a file, so that the format's reader gives back the very same bits.
class PartWriter {
 public:
  virtual ~PartWriter() = default;

  // The batches have the spec's fields, and come to its count of samples in all.
  virtual absl::Status Append(const Batch& batch) = 0;
  // Writes what is left. The caller commits the file.
  virtual absl::Status Finish() = 0;
};

// Each format that can be written has a function of this type. `file` outlives the writer.
using NewPartWriter = absl::StatusOr<std::unique_ptr<PartWriter>> (*)(const PartSpec& spec,
                                                                      storage::Writer& file);

}  // namespace podring
