// Turns what Kubernetes says of a pod into one line with the pod, the cause and the fix.
#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "k8s/api/json.h"

namespace podring::k8s {

struct PodState {
  enum class Phase { kQueued, kStarting, kRunning, kEnded };

  Phase phase = Phase::kStarting;
  std::string container;         // podring's. It decides the phase, whatever sidecars do.
  bool has_log = false;          // Whether that container has started.
  std::optional<int> exit_code;  // If it ended by itself, and not by the cluster's doing.
  std::string last_words;        // Its termination message's last line, but for logged progress.
  // Why the pod has ended or is ending, or what is known to keep it from starting.
  absl::Status problem;
  // How long to wait for that to pass. An autoscaler or a provisioner may need minutes.
  absl::Duration patience = absl::InfiniteDuration();
  bool terminating = false;       // Somebody has asked for its deletion.
  bool holds_place = false;       // See HoldsPlaceInGroup.
  bool dropped_by_queue = false;  // Kueue has let go of it without admitting it.
};

PodState ReadPod(const Json& pod);

// Whether Kueue counts the pod towards its group's size. That can outlast podring's container.
bool HoldsPlaceInGroup(const Json& pod);

absl::Status DeletedPod(std::string_view pod);

// For a pod that has not started in time. A volume that cannot be mounted shows only in `events`.
absl::Status LatePod(std::string_view pod, const PodState& state, std::span<const Json> events);

// For an executor that runs but has not attached.
absl::Status UnreachableDriver(std::string_view pod, std::string_view driver_address);

// Adds the fix to the API server's refusal. `action` completes "cannot ".
absl::Status Refused(std::string_view action, const absl::Status& refusal);

// The message of the last warning that still holds, or nothing.
std::string LastWarning(std::span<const Json> events);

}  // namespace podring::k8s
