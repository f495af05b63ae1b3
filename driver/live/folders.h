#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/cord.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "driver/session/session.h"

namespace podring::live {

// A live session's files: its private folder, and those that it makes on the executors' volumes.
// All of them end with it.
class Folders {
 public:
  explicit Folders(std::filesystem::path own) : own_(std::move(own)) {}
  Folders(const Folders&) = delete;
  Folders& operator=(const Folders&) = delete;
  ~Folders();

  // Writes a new file for the client, and returns its path.
  absl::StatusOr<std::string> Hand(const absl::Cord& contents);

  // Under the upload path, if that is on the executors' volume and mounted here. Or else empty.
  std::filesystem::path Shared(const Launcher& launcher);

  // As api::Upload.
  absl::StatusOr<std::string> Upload(Session& session, int slot, const std::string& folder);

 private:
  // The session's own within `parent`. Empty if it cannot be made.
  std::filesystem::path Within(const std::filesystem::path& parent);
  absl::StatusOr<std::string> Copy(const std::string& folder, int slot,
                                   const std::filesystem::path& parent);

  std::filesystem::path own_;
  int64_t serial_ = 0;
  std::map<std::filesystem::path, std::filesystem::path> shared_;  // By parent.
  std::map<int, std::filesystem::path> copies_;                    // By slot.
};

}  // namespace podring::live
