// Child processes.
#pragma once

#include <absl/status/statusor.h>
#include <sys/types.h>

#include <filesystem>
#include <map>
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

Exit ExitedWith(int status);
Exit KilledBy(int signal);

// Each is NAME=VALUE.
using Environment = std::vector<std::string>;

Environment OwnEnvironment();

// Adds the variables, in place of any of the same names.
Environment Overridden(Environment base, const std::map<std::string, std::string>& variables);

// With a `log` or an `output`, a child reads nothing. Otherwise it has this process's streams.
struct SpawnOptions {
  Environment environment = OwnEnvironment();
  std::filesystem::path log;  // For all that it prints.
  std::optional<int> output;  // A descriptor for its standard output. It inherits no others.
};

// A program without a slash is looked for on the PATH. An error says "cannot start PROGRAM: CAUSE".
absl::StatusOr<pid_t> Spawn(std::vector<std::string> arguments, SpawnOptions options);

// The child stays a zombie, so that its pid cannot be reused while others may still signal it.
Exit AwaitExit(pid_t pid);

// Waits for the child and reaps it. A stop request kills it, and is CANCELLED.
absl::StatusOr<Exit> Finish(pid_t pid, const std::stop_token& stop);

}  // namespace podring
