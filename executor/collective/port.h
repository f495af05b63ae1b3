#pragma once

#include <absl/status/status.h>
#include <absl/strings/cord.h>
#include <absl/strings/numbers.h>

#include <optional>
#include <span>
#include <string>

#include "executor/collective/links.h"

namespace podring {

// Links that serve one generation of the group. An executor of any other, such as one that wakes up
// after it was given up for dead, cannot get a frame into them.
class Port : public Links {
 public:
  struct Peer {
    int rank = 0;
    std::string address;
  };

  // What its peers connect to.
  virtual std::string address() const = 0;

  // Does not wait for the peers, so a failure may show only in Wait. Call it once. `spin` says that
  // this thread has a core to wait on.
  virtual absl::Status Connect(int rank, std::span<const Peer> peers, bool spin) = 0;
};

inline constexpr const char* kFailedPeerPayload = "podring/failed-peer";

// UNAVAILABLE, marked with the rank at the other end of the link.
inline absl::Status LinkFailure(int rank, std::string_view message) {
  absl::Status status = absl::UnavailableError(message);
  status.SetPayload(kFailedPeerPayload, absl::Cord(std::to_string(rank)));
  return status;
}

inline std::optional<int> FailedPeer(const absl::Status& status) {
  const std::optional<absl::Cord> mark = status.GetPayload(kFailedPeerPayload);
  int rank = 0;
  return mark && absl::SimpleAtoi(std::string(*mark), &rank) ? std::optional(rank) : std::nullopt;
}

}  // namespace podring
