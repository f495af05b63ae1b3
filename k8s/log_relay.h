#pragma once

#include <absl/time/time.h>

#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <stop_token>
#include <string>

#include "k8s/api/client.h"
#include "k8s/diagnosis.h"

namespace podring::k8s {

// Copies the logs of pods to standard error, a whole line at a time. For one thread.
class LogRelay {
 public:
  // Each takes a thread, and a connection to the API server.
  static constexpr int kMostLogs = 256;

  explicit LogRelay(Client& client) : client_(client) {}
  LogRelay(const LogRelay&) = delete;
  LogRelay& operator=(const LogRelay&) = delete;
  ~LogRelay() { stop_.request_stop(); }

  // Does nothing if the pod has no log yet, or is already followed. With kMostLogs open, it takes
  // only a pod that has failed.
  void Follow(const std::string& pod, const PodState& state);

  // Waits for the logs to end, for up to `limit` in all.
  void Drain(absl::Duration limit) const;

 private:
  Client& client_;
  std::stop_source stop_;
  std::once_flag warned_;
  std::once_flag noted_full_;
  std::atomic<int> open_ = 0;
  std::map<std::string, std::future<void>> followers_;
};

}  // namespace podring::k8s
