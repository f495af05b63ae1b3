#include "executor/host/scheduling.h"

#include <sched.h>

#include <filesystem>
#include <string>

#include "common/range.h"

namespace podring {
namespace {

void Confine(pid_t thread, std::span<const int> cpus) {
  if (cpus.empty()) return;
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int cpu : cpus) CPU_SET(cpu, &mask);
  sched_setaffinity(thread, sizeof(mask), &mask);
}

}  // namespace

std::vector<int> ShareOfCpus(std::span<const int> cpus, int index, int shares) {
  if (std::ssize(cpus) < shares) return {};
  const Range share = Range{.end = std::ssize(cpus)}.Part(index, shares);
  return {cpus.begin() + share.begin, cpus.begin() + share.end};
}

void ConfineThread(std::span<const int> cpus) { Confine(/*thread=*/0, cpus); }

void ConfineProcess(std::span<const int> cpus) {
  std::error_code ignored;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    Confine(std::stoi(thread.path().filename()), cpus);
  }
}

void AvoidWakeUpPreemption() {
  const sched_param none{};
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &none);
}

}  // namespace podring
