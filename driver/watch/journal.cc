#include "driver/watch/journal.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "common/step_times.h"

namespace podring::watch {

double JobView::SamplesPerSecond() const {
  const Point& last = curve.back();
  const auto earlier = std::views::reverse(curve);
  const auto found = std::ranges::find_if(
      earlier, [&](const Point& point) { return point.seconds <= last.seconds - 1; });
  const Point& first = found == earlier.end() ? curve.front() : *found;
  if (last.seconds <= first.seconds) return 0;
  return static_cast<double>(last.samples - first.samples) / (last.seconds - first.seconds);
}

Journal::Journal(std::string name, std::string model, std::string data) {
  view_.name = std::move(name);
  view_.model = std::move(model);
  view_.data = std::move(data);
  view_.curve.resize(1);
}

JobView Journal::View() const {
  const absl::MutexLock lock(mutex_);
  return view_;
}

JobView::Phase Journal::phase() const {
  const absl::MutexLock lock(mutex_);
  return view_.phase;
}

void Journal::Restart(std::string model, std::string data) {
  const absl::MutexLock lock(mutex_);
  view_ = Journal(view_.name, std::move(model), std::move(data)).View();
  stride_ = 1;
  reports_ = 0;
}

void Journal::NameModel(std::string model) {
  const absl::MutexLock lock(mutex_);
  view_.model = std::move(model);
}

void Journal::OnProgress(const Progress& progress) {
  const absl::MutexLock lock(mutex_);
  view_.progress = progress;
  if (progress.validation.samples > 0) view_.validations.push_back(progress);

  std::vector<JobView::Point>& curve = view_.curve;
  const JobView::Point last = curve.back();
  const auto samples = static_cast<double>(progress.samples - last.samples);
  if (reports_++ % stride_ != 0) curve.pop_back();
  curve.push_back({.step = progress.step,
                   .samples = progress.samples,
                   .seconds = progress.seconds,
                   .loss_sum = last.loss_sum + samples * progress.recent_loss,
                   .correct = last.correct + samples * progress.recent_accuracy});
  if (curve.size() <= kMostPoints || reports_ % stride_ != 0) return;
  for (size_t i = 1; i <= kMostPoints / 2; ++i) curve[i] = curve[2 * i];
  curve.resize(kMostPoints / 2 + 1);
  stride_ *= 2;
}

void Journal::OnExecutors(std::vector<ExecutorView> executors) {
  const absl::MutexLock lock(mutex_);
  const bool has_ring = !executors.empty() && !executors.front().replicas.empty();
  view_.phase = has_ring ? JobView::Phase::kTraining : JobView::Phase::kWaiting;
  view_.executors = std::move(executors);
}

void Journal::OnIncident(Incident kind, std::string text) {
  const absl::MutexLock lock(mutex_);
  if (kind == Incident::kLoss) ++view_.losses;
  if (view_.timeline.size() == kMostEntries) view_.timeline.pop_front();
  view_.timeline.push_back({.time = absl::Now(), .kind = kind, .text = std::move(text)});
}

void Journal::OnStepTimes(const proto::StepTimes& times) {
  if (times.steps() == 0) return;
  const absl::MutexLock lock(mutex_);
  view_.recent_times = times;
  AddStepTimes(times, view_.times);
}

void Journal::OnTrained() {
  const absl::MutexLock lock(mutex_);
  view_.phase = JobView::Phase::kEvaluating;
}

void Journal::OnEvaluated(const Evaluation& evaluation) {
  const absl::MutexLock lock(mutex_);
  view_.phase = JobView::Phase::kFinished;
  view_.evaluation = evaluation;
}

void Journal::OnEnded(const absl::Status& ending) {
  const absl::MutexLock lock(mutex_);
  view_.phase = ending.ok() ? JobView::Phase::kFinished : JobView::Phase::kUnfinished;
  view_.error = ending.message();
}

}  // namespace podring::watch
