// How a job stands, and why it has failed.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "k8s/api/client.h"
#include "k8s/diagnosis.h"
#include "k8s/job_list.h"

namespace podring::k8s {

struct JobStatus {
  enum class State { kPending, kRunning, kSucceeded, kFailed };

  struct Pod {
    std::string name;
    bool is_executor = false;
    std::string created;
    std::string node;  // Empty until it is scheduled.
    PodState state;
  };

  State state = State::kPending;
  // Once it has ended: the driver's, or 1 if the cluster has ended the driver.
  std::optional<int> exit_code;
  std::string error;  // Why it has failed, or what is known to keep it pending.
  std::vector<Pod> pods;
};

absl::StatusOr<JobStatus> ReadJobStatus(Client& client, const FoundJob& job,
                                        const std::stop_token& stop);

// Waits until a job that has a driver's Job has ended, and outlasts any outage meanwhile. A pod
// that can never start ends it with code 2, as bad input does. Fails only if the end cannot be
// learnt.
absl::StatusOr<JobStatus> AwaitJob(Client& client, FoundJob job, const std::stop_token& stop);

}  // namespace podring::k8s
