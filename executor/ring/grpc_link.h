#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "executor/ring/link.h"

namespace podring {

// A link over two long-lived gRPC streams: one that it serves to its predecessor, and one that it
// opens to its successor. A message is a run of raw frames, each a header and its floats.
class GrpcLink : public Link {
 public:
  // Starts the server on a free port of `host`. Only holders of `credentials` can call it.
  static absl::StatusOr<std::unique_ptr<GrpcLink>> Create(const std::string& host,
                                                          const std::string& credentials);

  virtual const std::string& address() const = 0;

  // Takes the neighbours' addresses. Returns once both streams are open, so all executors of a ring
  // must call it together. `spin` says that this thread has a core to wait on.
  virtual absl::Status Connect(const std::string& predecessor, const std::string& successor,
                               bool spin) = 0;
};

}  // namespace podring
