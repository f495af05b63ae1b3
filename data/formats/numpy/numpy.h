// NumPy's .npy and .npz files.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <vector>

#include "data/formats/part_writer.h"
#include "data/formats/source.h"
#include "storage/storage.h"

namespace podring {

// Pairs the .npy files of a folder, which has at least one, by their names.
absl::StatusOr<Splits> OpenNpyFolder(const std::vector<storage::Entry>& listing,
                                     const ReadOptions& options);

// One file of features, whose labels are in a file beside it or in one of its columns.
absl::StatusOr<std::unique_ptr<Source>> OpenNpy(const storage::Entry& file,
                                                const ReadOptions& options);

// Each archive has arrays of features and labels, for one split or both.
absl::StatusOr<Splits> OpenNpz(std::vector<storage::Entry> parts, const ReadOptions& options);

absl::StatusOr<std::unique_ptr<PartWriter>> NewNpzWriter(const PartSpec& spec,
                                                         storage::Writer& file);

}  // namespace podring
