#pragma once

#include <absl/status/status.h>
#include <absl/strings/cord.h>

#include <optional>
#include <string>

#include "executor/collective/link.h"

namespace podring {

// A link that serves one generation of the ring. An executor of any other, such as one that wakes
// up after it was given up for dead, cannot get a frame into it.
class Port : public Link {
 public:
  // What its neighbours connect to.
  virtual std::string address() const = 0;

  // Does not wait for the neighbours, so a failure may show only in Wait. Call it once. `spin` says
  // that this thread has a core to wait on.
  virtual absl::Status Connect(const std::string& predecessor, const std::string& successor,
                               bool spin) = 0;
};

enum class Neighbour : char { kPredecessor = 'p', kSuccessor = 's' };

inline constexpr const char* kNeighbourPayload = "podring/neighbour";

// UNAVAILABLE, marked with the side that failed.
inline absl::Status LinkFailure(Neighbour neighbour, std::string_view message) {
  absl::Status status = absl::UnavailableError(message);
  status.SetPayload(kNeighbourPayload, absl::Cord(std::string(1, static_cast<char>(neighbour))));
  return status;
}

inline std::optional<Neighbour> FailedNeighbour(const absl::Status& status) {
  const std::optional<absl::Cord> mark = status.GetPayload(kNeighbourPayload);
  return mark ? std::optional(static_cast<Neighbour>((*mark)[0])) : std::nullopt;
}

}  // namespace podring
