// What the driver can learn of a dataset by itself, before any executor starts.
#pragma once

#include <absl/status/statusor.h>

#include <optional>

#include "common/shape.h"
#include "proto/control.pb.h"

namespace podring {

// What --shape says, if it is given.
absl::StatusOr<std::optional<Shape>> GivenShape(const proto::DataSpec& spec);

// The shape of a sample, whatever the labels turn out to be.
absl::StatusOr<Shape> GlanceAtShape(proto::DataSpec spec);

// The shape, the target's size and the class names. `classes` is only a lower bound, from the first
// samples.
absl::StatusOr<proto::DataInfo> GlanceAtData(const proto::DataSpec& spec);

}  // namespace podring
