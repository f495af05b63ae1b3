// A table as numbers: its own columns in their places, and after them those that are derived.
#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "data/formats/source.h"
#include "proto/job.pb.h"

namespace podring {

// By the spec's schema, with its rules' maps, fills and date formats on top. `description` is that
// of `stored`, and becomes the result's. An encoding whose column the table lacks is passed over.
absl::StatusOr<std::unique_ptr<Source>> Encoded(std::unique_ptr<Source> stored,
                                                const proto::DataSpec& spec,
                                                Description& description);

// Gives a table without names those that the training split's columns had: their positions.
absl::Status NameByPosition(const proto::Schema& schema, Description& description);

}  // namespace podring
