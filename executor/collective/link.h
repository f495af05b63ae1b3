#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <cstdint>
#include <optional>

namespace podring {

// The unit in which the ring cuts its work. It decides the order of sums, and so their bits.
inline constexpr int64_t kChunkFloats = 4096;

struct Frame {
  enum class Phase : uint32_t { kPartial, kTotal };

  struct Header {
    uint32_t round = 0;  // Counts all-reduces.
    uint32_t chunk = 0;
    Phase phase = Phase::kPartial;
    uint32_t floats = 0;  // At most kChunkFloats.
  };

  Header header;
  const float* values = nullptr;
};

// An executor's place in the ring: frames come from its predecessor and go to its successor, in
// order. Only Wait blocks, and only Wait reports a failure. For one thread.
class Link {
 public:
  struct Interest {
    bool frame = false;  // That Peek finds one.
    bool room = false;   // That TrySend or Flush gets further.
  };

  virtual ~Link() = default;

  // Copies the frame, or returns false if there is no room for it yet.
  virtual bool TrySend(const Frame& frame) = 0;
  // The oldest frame that has arrived. It stays valid until Pop.
  virtual std::optional<Frame> Peek() = 0;
  virtual void Pop() = 0;
  // Ends a burst of the calls above, which a link may batch. Returns false if frames are still
  // held back and need another Flush.
  virtual bool Flush() = 0;

  // Returns when something of interest may have happened. DEADLINE_EXCEEDED if nothing did, and
  // UNAVAILABLE if a neighbour is lost.
  virtual absl::Status Wait(Interest interest, absl::Duration timeout) = 0;
};

}  // namespace podring
