// The objects of a job. Nothing here contacts a cluster. A `pod_template` is a result of
// PodTemplate.
#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "k8s/api/json.h"
#include "k8s/objects/names.h"

namespace podring::k8s {

using SecretData = std::map<std::string, std::string>;

// The key of the job's credentials in the executors' Secret, whose name is the attempt's.
inline constexpr const char* kCredentialsKey = "credentials";

// Where a driver's pod listens for its executors by default, so that a NetworkPolicy can name it.
inline constexpr int kDriverPort = 7078;

// For a pod whose template says nothing of them.
struct PodSize {
  int cores = 1;
  int64_t memory_bytes = int64_t{1} << 30;
};

struct ExecutorGroup {
  JobName name;
  Json pod_template;
  PodSize size;
  int count = 0;
  std::string driver_address;
  std::string queue;
  std::vector<std::string> flags;
};

// `pod_group` is the name that Kueue knows its group by, and matters only with a queue.
Json ExecutorPod(const ExecutorGroup& group, int number, const std::string& pod_group);

// In bytes, of podring's container in a pod that is made of these. None if it has no limit.
std::optional<int64_t> MemoryLimit(const Json& pod_template, PodSize size);

// A Job whose one pod runs `podring` with these arguments, once.
Json DriverJob(const JobName& name, const Json& pod_template, PodSize size,
               std::span<const std::string> arguments);

// Lets a DriverJob replace a pod that is killed or evicted. A driver that ends by itself has a
// reason, and fails the Job.
void MakeRestartable(Json& job);

// A Job without pods, which the cluster deletes after `lifetime`, with all that it owns.
Json OwnerJobObject(const JobName& name, const Json& pod_template, absl::Duration lifetime);

Json Secret(const JobName& job, const std::string& name, const SecretData& data);
Json Redacted(Json secret);

// Makes the cluster delete `object` when `owner` is deleted. An owner that has not been created
// gets a stand-in for its UID.
Json OwnedBy(const Json& owner, Json object);
// The same, with `owner` as the controller, without which `kubectl drain` refuses a pod. It must
// not be a Job, whose controller disowns the pods that it has not made.
Json ControlledBy(const Json& owner, Json pod);

// Lets one client attach to it. It ends when that client leaves.
void OpenStandardInput(Json& pod_template);

// Adds the port to podring's container, unless the template has one of that name or number.
void DeclarePort(Json& pod_template, const std::string& name, int port);

// Moves the values of variables that look like secrets out of the template and into `data`,
// which is to become the Secret `secret`.
void MoveSecretVariables(Json& pod_template, const std::string& secret, SecretData& data);

void MountSecret(Json& pod_template, const std::string& secret, const std::string& folder);
// As the folder's only file, which has the key's name.
void MountSecretKey(Json& pod_template, const std::string& secret, const std::string& key,
                    const std::string& folder);

std::string ImageOf(const Json& pod);
// Takes over the image of `pod`, with its way of pulling it.
void InheritImage(const Json& pod, Json& pod_template);
// The container that runs podring, wherever a webhook has put its sidecars.
const Json& MainContainer(const Json& pod);

// Where podring's container has volumes that outlive its pod.
std::vector<std::string> LastingMounts(const Json& pod_template);
bool IsUnder(const std::string& path, std::span<const std::string> folders);

}  // namespace podring::k8s
