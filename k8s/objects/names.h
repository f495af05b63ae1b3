// The names and labels by which a job's objects are found.
#pragma once

#include <string>
#include <string_view>

namespace podring::k8s {

inline constexpr const char* kJobLabel = "podring/job";  // JobName::id.
// "driver", "executor", or "anchor" for the Job that owns the executors.
inline constexpr const char* kRoleLabel = "podring/role";
// On an owner Job whose driver runs in a Job: that Job's name.
inline constexpr const char* kDriverLabel = "podring/driver";
inline constexpr const char* kNameAnnotation = "podring/name";  // JobName::given.
// On an owner Job: the number of executors that `podring scale` asks for, and its bounds.
inline constexpr const char* kScaleAnnotation = "podring/executors";
inline constexpr const char* kScaledAtAnnotation = "podring/scaled-at";  // Tells two apart.
inline constexpr const char* kLeastAnnotation = "podring/min-executors";
inline constexpr const char* kMostAnnotation = "podring/max-executors";
// On a driver's pod that may be one of several attempts.
inline constexpr const char* kRestartableAnnotation = "podring/restartable";
// Kubernetes' own: the Job of a pod, and the container that matters.
inline constexpr const char* kOwnerJobLabel = "batch.kubernetes.io/job-name";
inline constexpr const char* kContainerAnnotation = "kubectl.kubernetes.io/default-container";

struct JobName {
  // Any text will do for `given`.
  static JobName New(std::string_view given);

  std::string driver() const { return id + "-driver"; }
  std::string executor(int number) const { return id + "-exec-" + std::to_string(number); }
  std::string executor_selector() const;

  std::string given;
  std::string id;  // NAME-ID. With any suffix here it is still a DNS label.
};

}  // namespace podring::k8s
