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
  std::string credentials;  // Only their holders can call it.
  int64_t generation = 0;
  absl::Duration timeout;  // For a neighbour to connect, and for one that is cut off.
};

// A link over two long-lived gRPC streams: one that it serves to its predecessor on a free port,
// and one that it opens to its successor. A message is a raw frame: its header and its floats.
absl::StatusOr<std::unique_ptr<Port>> OpenGrpcPort(const GrpcPortOptions& options);

}  // namespace podring
