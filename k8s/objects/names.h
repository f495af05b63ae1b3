// The names and labels by which a job's objects are found.
#pragma once

#include <string>
#include <string_view>

namespace podring::k8s {

inline constexpr const char* kJobLabel = "podring/job";          // JobName::id.
inline constexpr const char* kAttemptLabel = "podring/attempt";  // JobName::attempt.
// "driver", "executor", or "anchor" for the Job that owns the executors.
inline constexpr const char* kRoleLabel = "podring/role";
inline constexpr const char* kNameAnnotation = "podring/name";  // JobName::given.
// On an owner Job: the number of executors that `podring scale` asks for, and its bounds.
inline constexpr const char* kScaleAnnotation = "podring/executors";
inline constexpr const char* kScaledAtAnnotation = "podring/scaled-at";  // Tells two apart.
inline constexpr const char* kLeastAnnotation = "podring/min-executors";
inline constexpr const char* kMostAnnotation = "podring/max-executors";
// On a driver's Job: how its driver failed. They outlast the pod, which a drain deletes.
inline constexpr const char* kExitCodeAnnotation = "podring/exit-code";
inline constexpr const char* kErrorAnnotation = "podring/error";
inline constexpr const char* kFailedPodAnnotation = "podring/failed-pod-created";  // A time.
// Kubernetes' own: the Job of a pod, and the container that matters.
inline constexpr const char* kOwnerJobLabel = "batch.kubernetes.io/job-name";
inline constexpr const char* kContainerAnnotation = "kubectl.kubernetes.io/default-container";

struct JobName {
  // Any text will do for `given`.
  static JobName New(std::string_view given);

  // The same job with a new set of executors, as after a restart of its driver.
  JobName NewAttempt() const;

  std::string driver() const { return id + "-driver"; }
  std::string executor(int number) const { return attempt + "-exec-" + std::to_string(number); }

  std::string given;
  std::string id;  // NAME-ID, or the name of a user's Job.
  // Names one set of executors, with their Secret and the Job that owns them.
  std::string attempt = id;
};

// Selects the executors that have this label.
std::string ExecutorsWith(std::string_view label, std::string_view value);

}  // namespace podring::k8s
