// Files that are too large for a Secret reach the driver's pod on its standard input, by way of the
// API server and the kubelet. That takes no port, no shared storage and no room in etcd.
#pragma once

#include <absl/status/status.h>
#include <absl/strings/cord.h>
#include <absl/time/time.h>

#include <cstdint>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

namespace podring {

// The submitter's side.
struct FileStream {
  // Returns the file's path in the pod.
  std::string Add(const std::string& name, const absl::Cord& contents);
  // Call it after the last Add. Returns the value of the driver's --streamed-files.
  std::string Seal();

  absl::Cord bytes;                                    // One file after the other.
  std::vector<std::pair<std::string, int64_t>> files;  // Their names and sizes.
  // Where the driver keeps them for a pod that replaces its own. May be empty.
  std::string spare_folder;
  std::string sha256;  // From Seal on. The driver logs it once it has the files.
};

// The driver's side, with the value of --streamed-files. It takes the files from the spare folder
// if they are there, and otherwise waits for up to `timeout` at a time on standard input.
absl::Status ReceiveFiles(const std::string& manifest, absl::Duration timeout,
                          const std::stop_token& stop);

// For a driver that will not be replaced.
void RemoveSpareFiles(const std::string& manifest);

}  // namespace podring
