#include "driver/bench/verdict.h"

#include <absl/strings/str_format.h>

#include <algorithm>

namespace podring::bench {
namespace {

// From here on, faster kernels have less to give than more cores.
constexpr double kEfficientShare = 0.5;

std::string AgainstCommunication(const Results& results, const Throughput& job) {
  const Throughput* best = &job;
  for (const Throughput& run : results.training) {
    if (run.model == job.model && run.executors == job.executors &&
        run.batch_size > job.batch_size &&
        run.samples_per_second.median > best->samples_per_second.median) {
      best = &run;
    }
  }
  const std::string batch =
      best == &job
          ? "a larger --batch-size"
          : absl::StrFormat("--batch-size %d, which was %.1f times as fast", best->batch_size,
                            best->samples_per_second.median / job.samples_per_second.median);
  return absl::StrFormat("Try %s, or %s.", batch,
                         results.SpeedUp(job).value_or(1) < 1
                             ? "one executor, which was faster than all together"
                             : "fewer executors with more --executor-cores");
}

std::string Advice(const Results& results, const Throughput& job) {
  switch (job.bound()) {
    case kData:
      return results.setting.streamed
                 ? "The dataset is streamed, so try enough --executor-memory to hold it."
                 : "That is the gathering of batches from memory, so try more executors.";
    case kCommunication:
      return AgainstCommunication(results, job);
    case kWaiting:
      return "Some executors are slower than others, so try whole cores on nodes of one kind, and "
             "a --batch-size that the executors divide evenly.";
    default:
      return results.ShareOfPeak(job) / job.ShareOf(kCompute) >= kEfficientShare
                 ? "The cores are well used, so try more executors or --executor-cores."
                 : "The cores are far from their peak, so try a larger --batch-size, and "
                   "`podring explain` to find the slow layers.";
  }
}

}  // namespace

std::string Verdict(const Results& results) {
  const auto job =
      std::ranges::find(results.training, results.setting.executors, &Throughput::executors);
  if (job == results.training.end()) return "";
  return absl::StrFormat("%s at batch %d is bound by %s, which takes %.0f%% of a step. %s",
                         job->model, job->batch_size, kPhaseNames[job->bound()],
                         100 * job->ShareOf(job->bound()), Advice(results, *job));
}

}  // namespace podring::bench
