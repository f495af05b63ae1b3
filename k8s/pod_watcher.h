#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>

#include "k8s/api/client.h"
#include "k8s/diagnosis.h"

namespace podring::k8s {

// Follows a group of pods through one watch. A pod counts as ended once it is deleted, or has
// outlasted the patience for what keeps it from starting. Safe for any number of threads.
class PodWatcher {
 public:
  using States = std::map<std::string, PodState>;

  PodWatcher(Client& client, std::string label_selector);

  // Waits for a change, or a second. Fails if it was stopped, or if the watch has failed.
  absl::Status AwaitChange(const std::stop_token& stop);

  // Ends that wait now.
  void Wake();

  // Every pod seen so far.
  States states();

  // Empty until the pod is seen to have been scheduled.
  std::string NodeOf(const std::string& pod) const;

  // The pod's state if it has been in one phase for `timeout`, other than in a queue.
  std::optional<PodState> Stalled(const std::string& pod, absl::Duration timeout);

 private:
  struct Entry {
    PodState state;
    std::string node;
    std::string version;  // Of the object that they were read from.
    absl::Time phase_began = absl::Now();
    absl::Time give_up = absl::InfiniteFuture();
  };

  void Update(const Snapshot& pods);

  Client& client_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  bool fresh_ = false;
  absl::Status status_;
  std::map<std::string, Entry> pods_;
  std::map<std::string, absl::Time> missed_;  // When Stalled first found no such pod.
  std::jthread watch_;                        // Last, so that it stops first.
};

// What has happened to an object. Best effort: events only add detail to an error.
std::vector<Json> EventsOf(Client& client, const std::string& name, const std::stop_token& stop);

}  // namespace podring::k8s
