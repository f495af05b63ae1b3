#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "common/os/subprocess.h"

namespace podring {

// A `podring-executor import-server`. Loading LibTorch takes ten times as long as converting a
// small model, so a session that sees many models keeps a process that has loaded it.
class WarmImporter {
 public:
  explicit WarmImporter(std::string program) : program_(std::move(program)) {}
  WarmImporter(const WarmImporter&) = delete;
  WarmImporter& operator=(const WarmImporter&) = delete;
  ~WarmImporter() { End(); }

  // Does nothing if it is running.
  absl::Status Start();
  void End();

  // As a `podring-executor import` with these arguments would end. A stop request is CANCELLED.
  absl::StatusOr<Exit> Run(const std::vector<std::string>& arguments,
                           const std::filesystem::path& log, const std::stop_token& stop);

 private:
  const std::string program_;
  pid_t pid_ = 0;
  int socket_ = -1;
};

}  // namespace podring
