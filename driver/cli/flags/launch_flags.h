// The flags that say where and how a command runs.
#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "driver/clusters/launch_options.h"

namespace podring {

// Which cluster and namespace.
void AddAccessFlags(CLI::App& app, LaunchOptions& launch);

// Those, and all that concerns executors and pods. Call it after adding the command's own flags.
void AddLaunchFlags(CLI::App& app, LaunchOptions& launch);

// Throws a CLI::ParseError if the parsed flags need Kubernetes and the master is not.
void CheckLaunchFlags(const CLI::App& app, const LaunchOptions& launch);

// The parsed command and its own flags, each as --NAME=VALUE, without any launch flag.
std::vector<std::string> OwnArguments(const CLI::App& app);

}  // namespace podring
