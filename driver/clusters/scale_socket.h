// How `podring scale` reaches a job with local executors: by a socket in Linux's abstract
// namespace, which leaves no file behind however the job ends. Only the job's user and root are
// heard.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <functional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "driver/coordination/cluster.h"

namespace podring {

class ScaleSocket {
 public:
  // `on_scale` runs on another thread. A job that gets no socket warns, and trains all the same.
  ScaleSocket(std::string name, std::function<void(int executors)> on_scale);
  ScaleSocket(const ScaleSocket&) = delete;
  ScaleSocket& operator=(const ScaleSocket&) = delete;
  ~ScaleSocket();

  void SetBounds(Cluster::Bounds bounds) { bounds_ = bounds; }

 private:
  void Serve();

  const std::string name_;
  const std::function<void(int)> on_scale_;
  std::atomic<Cluster::Bounds> bounds_;
  int socket_ = -1;
  std::jthread server_;
};

struct LocalJob {
  std::string address;
  int pid = 0;  // The driver's.
  std::string name;
  Cluster::Bounds bounds;
};

// Those that this user may scale.
std::vector<LocalJob> FindLocalJobs();

absl::Status ScaleLocalJob(const LocalJob& job, int executors);

}  // namespace podring
