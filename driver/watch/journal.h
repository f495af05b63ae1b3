#pragma once

#include <absl/synchronization/mutex.h>
#include <absl/time/time.h>

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "driver/coordination/observer.h"
#include "podring/podring.h"

namespace podring::watch {

// Names and values. The page leaves out one whose value is empty.
using Facts = std::vector<std::pair<std::string, std::string>>;

// How the job was started.
struct JobLaunch {
  std::string id;
  std::vector<std::string> command;  // With any secrets. Empty for a call from Python or C++.
  std::string image;                 // The executors', on Kubernetes.
};

// What the job trains and how, as settled once it has met its data.
struct JobFacts {
  struct Field {
    std::string role;
    std::string name;
    std::string contents;
    std::string columns;
  };
  struct Column {
    std::string name;
    std::string type;
    std::vector<std::string> encodings;
  };

  Facts recipe;
  Facts data;
  std::vector<Field> fields;
  std::vector<Column> columns;  // Of a table that is read through encodings.
  std::string isa;
  int executor_cores = 0;
};

// What there is to show of a job at one moment. Its size does not grow with the job's length,
// but for the epochs.
struct JobView {
  enum class Phase { kStarting, kTraining, kWaiting, kEvaluating, kFinished, kFailed, kCancelled };

  // Running sums, so that dropping a point merges its stretch with the next.
  struct Point {
    int64_t step = 0;
    int64_t samples = 0;
    double seconds = 0;
    double loss_sum = 0;
    double correct = 0;
    double learning_rate = 0;  // In that step.
  };

  // The executors' resident memory, at its highest since the sample before.
  struct MemorySample {
    absl::Time time;
    int64_t largest_bytes = 0;
    int64_t mean_bytes = 0;
  };

  struct Entry {
    absl::Time time;
    Observer::Incident kind = Observer::Incident::kChange;
    std::string text;
  };

  // Over about the last second.
  double SamplesPerSecond() const;
  bool has_ended() const { return phase >= Phase::kFinished; }
  void End(const absl::Status& ending);

  std::string name;
  std::string model;
  std::string data;
  JobLaunch launch;
  JobFacts facts;
  absl::Time started;
  absl::Time ended;
  Phase phase = Phase::kStarting;
  Progress progress;
  std::vector<Point> curve;  // From the start to `progress`.
  std::vector<Progress> validations;
  proto::StepTimes recent_times;
  proto::StepTimes times;
  std::vector<ExecutorView> executors;
  std::vector<MemorySample> memory;
  std::deque<Entry> timeline;  // The latest.
  int64_t losses = 0;
  std::optional<Evaluation> evaluation;
  std::string error;  // Why it failed or was cancelled.
};

// Keeps the view of a job up to date. Any thread may call it.
class Journal final : public Observer {
 public:
  static constexpr size_t kMostPoints = 512;
  static constexpr size_t kMostEntries = 500;

  Journal(std::string name, std::string model, std::string data);

  JobView View() const;
  JobView::Phase phase() const;

  void Restart(std::string model, std::string data);  // For the session's next job.
  void NameModel(std::string model);                  // If the data had to decide it.
  void OnLaunched(JobLaunch launch);
  void OnPlanned(JobFacts facts);
  void OnProgress(const Progress& progress);
  void OnExecutors(std::vector<ExecutorView> executors) override;
  void OnIncident(Incident kind, std::string text) override;
  void OnStepTimes(const proto::StepTimes& times) override;
  void OnTrained();
  void OnEvaluated(const Evaluation& evaluation);
  void OnEnded(const absl::Status& ending);

 private:
  void SampleMemory() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable absl::Mutex mutex_;
  JobView view_ ABSL_GUARDED_BY(mutex_);
  // The curve keeps one report in so many, and the latest.
  int64_t stride_ ABSL_GUARDED_BY(mutex_) = 1;
  int64_t reports_ ABSL_GUARDED_BY(mutex_) = 0;
  // Likewise, a sample of memory stands for so many readings.
  int64_t memory_stride_ ABSL_GUARDED_BY(mutex_) = 1;
  int64_t memory_readings_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace podring::watch
