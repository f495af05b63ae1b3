#pragma once

#include <filesystem>
#include <memory>

#include "driver/cluster.h"

namespace podring {

// Runs executors as child processes. An empty `program` stands for podring-executor in the folder
// of the running program.
std::unique_ptr<Cluster> NewLocalCluster(std::filesystem::path program);

}  // namespace podring
