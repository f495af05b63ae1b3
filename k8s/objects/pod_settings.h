// What flags or Spark's properties say of one kind of pod.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace podring::k8s {

struct Volume {
  enum class Type { kClaim, kClaimPerPod, kNfs, kHostPath, kEmptyDir, kSecret };

  Type type = Type::kClaim;
  std::string name;    // Of the volume within the pod. Empty: one is made up.
  std::string source;  // The claim's or Secret's name, or the path on the server or node.
  std::string mount_path;
  bool read_only = false;
  std::string sub_path;
  std::string sub_path_expression;
  std::string server;          // kNfs
  std::string host_path_type;  // kHostPath
  std::string medium;          // kEmptyDir
  std::string size;            // kEmptyDir, kClaimPerPod
  std::string storage_class;   // kClaimPerPod
};

struct SecretKey {
  std::string secret;
  std::string key;
};

struct Toleration {
  std::string key;
  std::optional<std::string> value;  // Without one, any.
  std::string effect;                // Empty: any.
};

// Whatever is set here goes over the template. All text is literal.
struct PodSettings {
  std::string pod_template;  // A file, or JSON itself.
  std::string container;     // The template's container that runs podring. Default: the first.
  std::string image;
  std::string pull_policy;
  std::vector<std::string> pull_secrets;
  std::string service_account;
  std::string scheduler;
  std::map<std::string, std::string> labels;
  std::map<std::string, std::string> annotations;
  std::map<std::string, std::string> node_selector;
  std::vector<Toleration> tolerations;
  std::map<std::string, std::string> environment;
  std::map<std::string, SecretKey> secret_environment;
  std::vector<Volume> volumes;
  // If either is set, both replace the template's.
  std::string cpu_request;
  std::string cpu_limit;
  std::optional<int64_t> memory_bytes;  // Request and limit.
};

}  // namespace podring::k8s
