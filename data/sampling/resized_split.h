// Splits whose images are decoded and resized as they are fetched.
#pragma once

#include <absl/status/status.h>

#include "data/sampling/load.h"

namespace podring {

// Of an executor's memory, what stored and decoded images may take together. They can be read
// again, and the models that take them are large.
constexpr int64_t BytesForImages(const LoadOptions& options) { return options.max_bytes / 4; }

// Makes `data`, which was loaded from the dataset's readers WithoutResizing, give what those give.
// The training split takes the spec's random crop of any sample that is fetched with a key.
//
// A split keeps what it has decoded if all of it fits, which changes no value. A small one is
// decoded at once, so that a bad image is found before training.
absl::Status ResizeOnFetch(const Dataset& dataset, const proto::DataSpec& spec,
                           const LoadOptions& options, LoadedData& data);

}  // namespace podring
