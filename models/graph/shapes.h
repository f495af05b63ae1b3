// The shape of each value in a list of nodes.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <vector>

#include "common/shape.h"
#include "proto/graph.pb.h"

namespace podring {

using NodeList = google::protobuf::RepeatedPtrField<proto::Node>;

// Keeps offsets within a sample in 32 bits.
inline constexpr int64_t kMaxValueFloats = int64_t{1} << 25;
inline constexpr int kMaxWindow = 255;
inline constexpr int kMaxDepthwiseWindow = 9;

int GroupsOf(const proto::Node::Conv& conv);

// The number of places that `window` takes along a side of `extent` pixels.
int WindowPlaces(const proto::Window& window, int extent);

// The input's, and then each node's. INVALID_ARGUMENT names the first node that is malformed or
// does not fit its input.
absl::StatusOr<std::vector<Shape>> InferShapes(const Shape& input, const NodeList& nodes);

}  // namespace podring
