// The binary version of CIFAR-10 and CIFAR-100. A file has no header. Each record is a label, or in
// CIFAR-100 a coarse and a fine one, and then the red, green and blue planes of a 32x32 image.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <vector>

#include "data/formats/source.h"
#include "storage/storage.h"

namespace podring {

// CIFAR-10's are data_batch_N.bin and test_batch.bin. CIFAR-100's are train.bin and test.bin, which
// also need a size of whole records, or the list of class names beside them.
bool IsCifarFile(const storage::Entry& file);

// The parts of one split, of which there is at least one. The class names are in a file beside
// them.
absl::StatusOr<std::unique_ptr<Source>> OpenCifar(std::vector<storage::Entry> parts,
                                                  const ReadOptions& options);

}  // namespace podring
