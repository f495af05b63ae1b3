#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "k8s/objects/deployment.h"
#include "podring/podring.h"

namespace podring {

// Where and how a command runs. `podring submit` fills it in, and the command's flags go on top.
struct LaunchOptions {
  enum class DeployMode { kClient, kCluster };

  ContextOptions context;  // Its master is "local", "k8s" or "k8s://https://HOST:PORT".
  k8s::Deployment deployment;
  std::string job_id;  // Empty until a Launcher has chosen it.
  DeployMode deploy_mode = DeployMode::kClient;
  // For the executors' working folder, each as PATH or PATH#NAME.
  std::vector<std::string> files;
  std::vector<std::string> archives;
  std::string streamed_files;  // As in driver/cli/submission/streamed_files.h. Usually empty.
  // Variables of storage/s3_variables.h for a driver in this process, and its local executors.
  std::map<std::string, std::string> s3_settings;
  std::set<std::string> settled;  // The flags that `submit` was given, which override a job file.
  bool detach = false;
  bool dry_run = false;
  bool overwrite = false;  // The default for --overwrite.
  bool uses_s3 = false;    // Whether the command names an s3:// URI.
};

}  // namespace podring
