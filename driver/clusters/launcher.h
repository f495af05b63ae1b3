#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "driver/clusters/launch_options.h"
#include "driver/coordination/coordinator.h"
#include "k8s/api/json.h"
#include "k8s/objects/names.h"
#include "k8s/own_pod.h"
#include "podring/podring.h"

namespace podring {

// Launch options that have been checked, and the way from them to a group of executors.
class Launcher {
 public:
  // Reads any pod template. It contacts nothing, but that a driver in a pod asks for its Job.
  static absl::StatusOr<Launcher> Create(LaunchOptions options);

  // Its deployment includes what the context says of Kubernetes.
  const LaunchOptions& options() const { return options_; }
  // Of the job and all its objects. A driver in a Job's pod has that Job's.
  const std::string& job_id() const { return options_.job_id; }
  k8s::JobName job_name() const { return {.given = options_.context.name, .id = job_id()}; }
  const std::optional<k8s::OwnJob>& own_job() const { return own_job_; }
  bool on_kubernetes() const { return !executor_template_.is_null(); }
  const k8s::Json& executor_template() const { return executor_template_; }
  const k8s::Json& driver_template() const { return driver_template_; }  // In cluster mode.
  // What each executor may use. 0 for a pod whose template requests memory and sets no limit.
  int64_t executor_memory_bytes() const;
  // Where executors have volumes that outlive them.
  const std::vector<std::string>& mounts() const { return mounts_; }
  // Whether `uri` is on one of those or on a server, so that pods may see it and the driver not.
  bool ExecutorsSee(const std::string& uri) const;

  absl::StatusOr<std::unique_ptr<Coordinator>> Start() const {
    return Start(options_.context.stop);
  }
  absl::StatusOr<std::unique_ptr<Coordinator>> Start(std::stop_token stop) const;

 private:
  Launcher() = default;

  LaunchOptions options_;
  proto::ClusterSpec spec_;
  k8s::Json executor_template_;
  k8s::Json driver_template_;
  std::vector<std::string> mounts_;
  std::optional<k8s::OwnJob> own_job_;
  // Whether other objects may be named after the id, so that new executors need another name.
  mutable bool id_in_use_ = false;
};

// Whether `uri` is on a server, or under one of a pod's mounts.
bool PodSees(std::string_view uri, std::span<const std::string> mounts);

// Adds the server that `master` names, if it names one.
absl::StatusOr<k8s::Access> AccessFor(const std::string& master, k8s::Access access);

}  // namespace podring
