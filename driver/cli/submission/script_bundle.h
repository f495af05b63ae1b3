// A script and its modules as one file, on their way to the working folder of the driver's pod.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "proto/control.pb.h"
#include "storage/storage.h"

namespace podring {

class ScriptBundle {
 public:
  explicit ScriptBundle(std::vector<std::string> pod_mounts) : mounts_(std::move(pod_mounts)) {}

  // False for what is in the pod's image or on one of its volumes.
  bool Takes(const std::string& uri) const;

  // Adds a file or a folder, if it takes it. Returns its path in the pod.
  absl::StatusOr<std::string> Add(const std::string& uri);

  std::string Serialize() const { return files_.SerializeAsString(); }

 private:
  absl::Status AddTree(const storage::Entry& entry, const std::string& path);

  std::vector<std::string> mounts_;
  std::map<std::string, std::string> sources_;  // By name.
  proto::PlaceFiles files_;
  int64_t bytes_ = 0;
};

// These two write to the working folder.
absl::Status UnpackScriptBundle(const std::string& uri);
absl::Status PlaceHere(const proto::PlaceFiles& files);

}  // namespace podring
