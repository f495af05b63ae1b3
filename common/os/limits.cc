#include "common/os/limits.h"

#include <absl/strings/str_split.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <string>
#include <vector>

namespace podring {
namespace {

namespace fs = std::filesystem;

// The numbers that a file starts with. What is missing or unlimited ("max", -1) is not positive.
std::array<int64_t, 2> Numbers(const fs::path& file) {
  std::array<int64_t, 2> numbers{};
  std::ifstream(file) >> numbers[0] >> numbers[1];
  return numbers;
}

void Tighten(const fs::path& group, Limits& limits) {
  const auto cap_cores = [&](int64_t quota, int64_t period) {
    if (quota <= 0 || period <= 0) return;
    limits.cores = std::min(limits.cores, static_cast<double>(quota) / static_cast<double>(period));
  };
  const auto [quota, period] = Numbers(group / "cpu.max");
  cap_cores(quota, period);
  cap_cores(Numbers(group / "cpu.cfs_quota_us")[0], Numbers(group / "cpu.cfs_period_us")[0]);
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    const int64_t bytes = Numbers(group / name)[0];
    if (bytes > 0) limits.memory_bytes = std::min(limits.memory_bytes, bytes);
  }
}

}  // namespace

std::vector<int> AllowedCpus() {
  std::vector<int> cpus;
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof(mask), &mask) != 0) return cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) cpus.push_back(cpu);
  }
  return cpus;
}

Limits CgroupLimits(const fs::path& root) {
  Limits limits;
  std::ifstream memberships(root / "proc/self/cgroup");
  // Each line is ID:CONTROLLERS:PATH. Version 2 has no controllers, and no folder for them.
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    for (const std::string_view controller : absl::StrSplit(fields[1], ',')) {
      if (!controller.empty() && controller != "cpu" && controller != "memory") continue;
      // A container may be told the host's path while it sees only its own group, at the top.
      fs::path group = root / "sys/fs/cgroup" / controller;
      Tighten(group, limits);
      for (const fs::path& name : fs::path(fields[2]).relative_path()) {
        Tighten(group /= name, limits);
      }
    }
  }
  return limits;
}

Limits ProcessLimits() {
  Limits limits = CgroupLimits("/");
  if (const size_t cpus = AllowedCpus().size(); cpus > 0) {
    limits.cores = std::min(limits.cores, static_cast<double>(cpus));
  }
  limits.memory_bytes =
      std::min<int64_t>(limits.memory_bytes, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return limits;
}

ThreadBudget BudgetThreads(double available_cores, int executors, int wanted_cores) {
  // Rounded down: a thread that is throttled for part of each period holds up the whole group.
  const double share = available_cores / executors;
  return {.threads = static_cast<int>(std::clamp<double>(share, 1, wanted_cores)),
          .spin = share >= 1};
}

}  // namespace podring
