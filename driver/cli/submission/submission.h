// What cluster mode creates so that a command runs in a driver's pod.
#pragma once

#include <absl/status/statusor.h>
#include <absl/strings/cord.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "driver/cli/submission/streamed_files.h"
#include "driver/clusters/launcher.h"
#include "k8s/api/json.h"
#include "k8s/objects/names.h"

namespace podring {

struct DriverCommand {
  std::vector<std::string> arguments;         // The command, and its own flags as --NAME=VALUE.
  std::map<std::string, std::string> inputs;  // The files that the driver reads, by flag.
  std::string output;
  std::string checkpoints;  // Their folder.
  std::string tensorboard;
  // The contents of files that were made here, by flag. Each replaces any such flag in `arguments`.
  std::map<std::string, std::string> payloads;
  absl::Cord model_weights;           // If the payload of --model lacks them, they go beside it.
  std::vector<std::string> operands;  // These follow all flags, and "--".
};

struct Submission {
  k8s::JobName name;
  k8s::Json job;
  k8s::Json secret;  // With small files and secret variables. Null if there are none.
  // Larger files go to `upload_folder` if the user has named one that the driver's pod sees, and
  // are otherwise streamed.
  std::map<std::filesystem::path, absl::Cord> uploads;
  std::filesystem::path upload_folder;
  FileStream stream;
  // These stop a submission, but not a dry run, which may be meant for another machine.
  std::vector<absl::Status> bad_paths;
};

// Reads the files that travel, and contacts nothing.
absl::StatusOr<Submission> PlanSubmission(const Launcher& launcher,
                                          const DriverCommand& driver_command);

}  // namespace podring
