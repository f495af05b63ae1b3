#pragma once

#include <absl/synchronization/mutex.h>
#include <absl/time/time.h>

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "driver/coordination/observer.h"
#include "podring/podring.h"

namespace podring::watch {

// What there is to show of a job at one moment. Its size does not grow with the job's length,
// but for the epochs.
struct JobView {
  enum class Phase { kStarting, kTraining, kWaiting, kEvaluating, kFinished, kUnfinished };

  // Running sums, so that dropping a point merges its stretch with the next.
  struct Point {
    int64_t step = 0;
    int64_t samples = 0;
    double seconds = 0;
    double loss_sum = 0;
    double correct = 0;
  };

  struct Entry {
    absl::Time time;
    Observer::Incident kind = Observer::Incident::kChange;
    std::string text;
  };

  // Over about the last second.
  double SamplesPerSecond() const;

  std::string name;
  std::string model;
  std::string data;
  Phase phase = Phase::kStarting;
  Progress progress;
  std::vector<Point> curve;  // From the start to `progress`.
  std::vector<Progress> validations;
  proto::StepTimes recent_times;
  proto::StepTimes times;
  std::vector<ExecutorView> executors;
  std::deque<Entry> timeline;  // The latest.
  int64_t losses = 0;
  std::optional<Evaluation> evaluation;
  std::string error;  // Why it is unfinished.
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
  void OnProgress(const Progress& progress);
  void OnExecutors(std::vector<ExecutorView> executors) override;
  void OnIncident(Incident kind, std::string text) override;
  void OnStepTimes(const proto::StepTimes& times) override;
  void OnTrained();
  void OnEvaluated(const Evaluation& evaluation);
  void OnEnded(const absl::Status& ending);

 private:
  mutable absl::Mutex mutex_;
  JobView view_ ABSL_GUARDED_BY(mutex_);
  // The curve keeps one report in so many, and the latest.
  int64_t stride_ ABSL_GUARDED_BY(mutex_) = 1;
  int64_t reports_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace podring::watch
