#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "driver/coordination/cluster.h"

namespace podring {

// An empty `program` stands for podring-executor beside the running program, or else in podring's
// own bin/.
std::string ExecutorProgram(const std::filesystem::path& program);

// The job's error, for Spawn's.
absl::Status NoExecutorProgram(const absl::Status& error);

// Runs executors as child processes. `podring scale` finds the job by its name. `executors` is how
// many it starts with, and `job_id` is for their logs.
std::unique_ptr<Cluster> NewLocalCluster(const std::filesystem::path& program, std::string name,
                                         int executors, std::string job_id = "");

}  // namespace podring
