// What this process may use of its machine. In a container, the machine's own size says little.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <vector>

namespace podring {

// The CPUs that the calling thread may run on. Empty if the system does not say.
std::vector<int> AllowedCpus();

struct Limits {
  double cores = std::numeric_limits<double>::infinity();
  int64_t memory_bytes = std::numeric_limits<int64_t>::max();
};

// The tightest limits of this process's cgroups and their ancestors, in version 1 or 2.
// `root` holds proc/ and sys/.
Limits CgroupLimits(const std::filesystem::path& root);

// Those, the CPU affinity mask and the machine's memory together.
Limits ProcessLimits();

struct ThreadBudget {
  int threads = 1;
  bool spin = false;  // Whether each has a core to itself, and so may wait on it.
};

// For one of `executors` that share `available_cores`, each asked to use `wanted_cores`.
ThreadBudget BudgetThreads(double available_cores, int executors, int wanted_cores);

}  // namespace podring
