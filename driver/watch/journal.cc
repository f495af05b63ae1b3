#include "driver/watch/journal.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "common/step_times.h"

namespace podring::watch {
namespace {

JobView::MemorySample PeakOf(const JobView::MemorySample& earlier,
                             const JobView::MemorySample& later) {
  return {.time = later.time,
          .largest_bytes = std::max(earlier.largest_bytes, later.largest_bytes),
          .mean_bytes = std::max(earlier.mean_bytes, later.mean_bytes)};
}

}  // namespace

double JobView::SamplesPerSecond() const {
  const Point& last = curve.back();
  const auto earlier = std::views::reverse(curve);
  const auto found = std::ranges::find_if(
      earlier, [&](const Point& point) { return point.seconds <= last.seconds - 1; });
  const Point& first = found == earlier.end() ? curve.front() : *found;
  if (last.seconds <= first.seconds) return 0;
  return static_cast<double>(last.samples - first.samples) / (last.seconds - first.seconds);
}

void JobView::End(const absl::Status& ending) {
  phase = ending.ok()                 ? Phase::kFinished
          : absl::IsCancelled(ending) ? Phase::kCancelled
                                      : Phase::kFailed;
  error = ending.message();
  ended = absl::Now();
}

Journal::Journal(std::string name, std::string model, std::string data) {
  view_.name = std::move(name);
  view_.model = std::move(model);
  view_.data = std::move(data);
  view_.started = absl::Now();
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
  stride_ = memory_stride_ = 1;
  reports_ = memory_readings_ = 0;
}

void Journal::NameModel(std::string model) {
  const absl::MutexLock lock(mutex_);
  view_.model = std::move(model);
}

void Journal::OnLaunched(JobLaunch launch) {
  const absl::MutexLock lock(mutex_);
  view_.launch = std::move(launch);
}

void Journal::OnPlanned(JobFacts facts) {
  const absl::MutexLock lock(mutex_);
  view_.facts = std::move(facts);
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
                   .correct = last.correct + samples * progress.recent_accuracy,
                   .learning_rate = progress.learning_rate});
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
  if (has_ring) SampleMemory();
}

void Journal::SampleMemory() {
  JobView::MemorySample sample = {.time = absl::Now()};
  int64_t sum = 0;
  int64_t members = 0;
  for (const ExecutorView& executor : view_.executors) {
    if (executor.replicas.empty() || executor.resident_bytes == 0) continue;
    sample.largest_bytes = std::max(sample.largest_bytes, executor.resident_bytes);
    sum += executor.resident_bytes;
    ++members;
  }
  if (members == 0) return;
  sample.mean_bytes = sum / members;

  std::vector<JobView::MemorySample>& memory = view_.memory;
  if (memory_readings_++ % memory_stride_ != 0) {
    memory.back() = PeakOf(memory.back(), sample);
    return;
  }
  if (memory.size() == kMostPoints) {
    for (size_t i = 0; i < kMostPoints / 2; ++i)
      memory[i] = PeakOf(memory[2 * i], memory[2 * i + 1]);
    memory.resize(kMostPoints / 2);
    memory_stride_ *= 2;
  }
  memory.push_back(sample);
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
  view_.End(absl::OkStatus());
  view_.evaluation = evaluation;
}

void Journal::OnEnded(const absl::Status& ending) {
  const absl::MutexLock lock(mutex_);
  view_.End(ending);
}

}  // namespace podring::watch
