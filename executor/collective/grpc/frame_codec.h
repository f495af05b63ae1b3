// proto::Frame on the wire. Protobuf's own code would copy the floats, and allocate for them.
#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <optional>
#include <span>

#include "executor/collective/links.h"

namespace podring {

// What precedes the floats: three tagged numbers, a tag, and a length of one to three bytes.
inline constexpr size_t kLeastFrameBytes = 3 * 5 + 1 + 1;
inline constexpr size_t kMostFrameHeadBytes = kLeastFrameBytes + 2;
inline constexpr size_t kMostFrameBytes = kMostFrameHeadBytes + kChunkFloats * sizeof(float);

absl::InlinedVector<uint8_t, kMostFrameHeadBytes> EncodeFrameHead(const Frame::Header& header);

// Empty if the message is no frame. The floats are its last bytes.
std::optional<Frame::Header> DecodeFrameHead(std::span<const uint8_t> message);

}  // namespace podring
