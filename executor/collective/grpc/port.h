#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <cstdint>
#include <memory>
#include <string>

#include "executor/collective/port.h"

namespace podring {

struct GrpcPortOptions {
  std::string host;
  int port = 0;             // 0 for any free one.
  std::string credentials;  // Only their holders can call it.
  int64_t generation = 0;
  absl::Duration timeout;  // For a peer to connect, and for one that is cut off.
};

// Links over gRPC: one long-lived call between each two peers, as proto/peer.proto declares it.
absl::StatusOr<std::unique_ptr<Port>> OpenGrpcPort(const GrpcPortOptions& options);

}  // namespace podring
