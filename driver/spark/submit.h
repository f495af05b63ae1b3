// Turns a spark-submit command line into a podring one.
#pragma once

#include <absl/status/statusor.h>

#include <set>
#include <span>
#include <string>
#include <vector>

#include "driver/clusters/launch_options.h"
#include "driver/spark/options.h"

namespace podring::spark {

struct Submission {
  LaunchOptions launch;
  // A podring command with its arguments in podring's spelling, such as {"train", "--data", "/d"}.
  // --kill and --status become {"kill", NAME} and {"status", NAME}, and --version {"--version"}.
  std::vector<std::string> application;
  bool is_script = false;             // Whether that is instead a Python script and its arguments.
  std::vector<std::string> py_files;  // The script's.
  std::vector<std::string> warnings;  // Each one line, without secrets.
  std::string help;                   // If it was asked for. Nothing else is then set.
};

// `arguments` are those after `podring submit`, and `switches` are podring's flags without a value.
// Also reads the environment and properties files.
absl::StatusOr<Submission> ParseSubmit(std::span<const std::string> arguments,
                                       const std::set<std::string>& switches);

// What a running script asks for with these options, which name no application.
absl::StatusOr<Submission> ConfigureScript(Options options);

}  // namespace podring::spark
