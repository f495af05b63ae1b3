// Child processes.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

namespace podring {

struct Exit {
  std::optional<int> status;  // None if a signal ended it.
  int signal = 0;
  std::string description;  // To follow the process's name: "exited with status 1".
};

// A program without a slash is looked for on the PATH. With a `log`, the child writes all its
// output there and reads nothing. An error says "cannot start PROGRAM: CAUSE".
absl::StatusOr<pid_t> Spawn(std::vector<std::string> arguments,
                            std::optional<std::vector<std::string>> environment,
                            const std::filesystem::path& log = {});

// The child stays a zombie, so that its pid cannot be reused while others may still signal it.
Exit AwaitExit(pid_t pid);

// Waits for the child and reaps it. A stop request kills it, and is CANCELLED.
absl::StatusOr<Exit> Finish(pid_t pid, const std::stop_token& stop);

}  // namespace podring
