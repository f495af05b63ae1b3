#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <span>

namespace podring {

// The unit in which an all-reduce cuts its work. It decides the order of a ring's sums.
inline constexpr int64_t kChunkFloats = 4096;

// proto/peer.proto describes the fields.
struct Frame {
  struct Header {
    uint32_t round = 0;
    uint32_t chunk = 0;
    uint32_t subtree = 0;
    uint32_t floats = 0;  // At most kChunkFloats.
  };

  Header header;
  const float* values = nullptr;
};

// An executor's links, one to each peer, which carry frames both ways and in order. A peer is named
// by its place in Topology::peers(). Only Wait blocks or reports a failure. For one thread.
class Links {
 public:
  struct Interest {
    bool frame = false;  // That Peek finds one.
    bool room = false;   // That TrySend gets further.
  };

  virtual ~Links() = default;

  // Copies the frame, or returns false if there is no room for it yet.
  virtual bool TrySend(int peer, const Frame& frame) = 0;
  // The oldest frame that has arrived. It stays valid until Pop.
  virtual std::optional<Frame> Peek(int peer) = 0;
  virtual void Pop(int peer) = 0;
  // Ends a burst of the calls above, which links may batch. Returns false if frames are still held
  // back and need another Flush.
  virtual bool Flush() = 0;

  // Returns when something of interest may have happened, or Flush may get further.
  // DEADLINE_EXCEEDED if nothing did, and UNAVAILABLE if a peer that is waited for is lost.
  virtual absl::Status Wait(std::span<const Interest> by_peer, absl::Duration timeout) = 0;
};

}  // namespace podring
