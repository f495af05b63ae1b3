#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <functional>
#include <stop_token>
#include <string>
#include <thread>

#include "k8s/api/client.h"

namespace podring::k8s {

// The owner of a job's executors and Secret. It is a Job with a deadline, which this object keeps
// putting off. However the driver ends, the deadline then passes and the cluster deletes them all.
class OwnerJob {
 public:
  // `job` is an OwnerJobObject.
  OwnerJob(Client& client, Json job);
  OwnerJob(const OwnerJob&) = delete;
  OwnerJob& operator=(const OwnerJob&) = delete;
  ~OwnerJob();  // Deletes it without waiting for the deadline.

  struct Watcher {
    std::function<void()> on_deleted;
    std::function<void(int executors)> on_scale;
  };

  // The watcher runs on another thread, when somebody deletes the Job or annotates it.
  absl::Status Create(Watcher watcher, const std::stop_token& stop);

  // After Create, as the server has it.
  const Json& job() const { return job_; }

 private:
  void Watch(const Watcher& watcher, const std::stop_token& stop);
  void Renew(absl::Time created, absl::Duration lifetime, const std::stop_token& stop);

  Client& client_;
  Json job_;
  std::string name_;
  bool may_exist_ = false;
  std::jthread renewal_;
  std::jthread watch_;
};

// Deletes an object while the program is on its way out: it cannot be cancelled, takes a few
// seconds at most, and only warns if it fails.
void DeleteOnExit(Client& client, Resource resource, const std::string& name);

}  // namespace podring::k8s
