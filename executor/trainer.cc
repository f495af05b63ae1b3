#include "executor/trainer.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace podring {
namespace {

// The loss takes a whole line, so that the update after it stays aligned.
constexpr int64_t kUpdateOffset = kStateAlignment;

std::vector<std::span<float>> AllocateContributions(Runner& runner, int64_t count) {
  std::vector<std::span<float>> contributions(count);
  for (std::span<float>& contribution : contributions) {
    contribution = runner.arena().Allocate(kUpdateOffset + runner.model().state_size());
  }
  return contributions;
}

std::vector<Segment> Exchanged(const Plan& plan) {
  std::vector<Segment> segments = {{.range = {.end = 1}}};  // The loss.
  for (const auto& [range, source] : plan.written()) {
    segments.push_back(
        {.range = {.begin = range.begin + kUpdateOffset, .end = range.end + kUpdateOffset},
         .source = source});
  }
  return segments;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(const proto::Fit& fit,
                                                         const LoadedData& data,
                                                         const Resources& resources,
                                                         Placement placement, Link* link) {
  const proto::TrainingSpec& training = fit.training();
  const Range longest_batch = Schedule(training, data.train->size()).Batch(0);
  const auto capacity = static_cast<int>(longest_batch.Part(0, training.replicas()).size());
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Runner> runner,
                        Runner::Create(fit.graph(), training, capacity, data, resources));
  std::unique_ptr<Trainer> trainer(new Trainer(std::move(runner), training, data, placement, link));
  ABSL_RETURN_IF_ERROR(trainer->runner_->Load(fit.state()));
  return trainer;
}

Trainer::Trainer(std::unique_ptr<Runner> runner, const proto::TrainingSpec& training,
                 const LoadedData& data, Placement placement, Link* link)
    : runner_(std::move(runner)),
      dropout_(training.seed(), RandomUse::kDropout),
      hosted_(placement.hosted()),
      contributions_(AllocateContributions(*runner_, hosted_.size())),
      all_reduce_(placement, contributions_, Exchanged(runner_->plan()), link),
      optimizer_(runner_->backend().MakeOptimizer(training.optimizer(),
                                                  runner_->model().state_size(), runner_->arena())),
      updated_arrays_(optimizer_->moments()),
      feed_(data, training, hosted_, runner_->spare_bytes()) {
  updated_arrays_.push_back(runner_->state().data());
}

absl::StatusOr<float> Trainer::Step(int64_t step) {
  ABSL_RETURN_IF_ERROR(feed_.Seek(step));
  for (auto replica = static_cast<int>(hosted_.begin); replica < hosted_.end; ++replica) {
    RunReplica(step, replica);
  }
  ABSL_RETURN_IF_ERROR(all_reduce_.Finish());
  // Every executor has the same sum, so all stop at the same step.
  const float loss = contributions_.front().front();
  if (!std::isfinite(loss)) {
    return absl::AbortedError(absl::StrFormat("the loss became %s at step %d; try a lower --lr",
                                              std::isnan(loss) ? "NaN" : "infinite", step + 1));
  }
  Commit(step);
  return loss;
}

void Trainer::RunReplica(int64_t step, int replica) {
  const std::span<float> contribution = contributions_[replica - hosted_.begin];
  const std::span<const Sample> samples = feed_.Slice(replica);
  if (samples.empty()) {
    std::ranges::fill(contribution, 0.0F);
    return;
  }
  gathered_samples_ += std::ssize(samples);

  Pass pass = {.update = &contribution[kUpdateOffset],
               .replica = replica,
               .loss_scale = 1 / static_cast<float>(schedule().Batch(step).size()),
               .dropout = dropout_.Child(step).Child(replica)};
  contribution.front() = static_cast<float>(runner_->Forward(samples, pass).loss_sum);

  // A chunk can leave only when every hosted replica has it.
  const bool last = replica == hosted_.end - 1;
  runner_->plan().Backward(pass, [&](int64_t complete) {
    if (last) all_reduce_.Offer(kUpdateOffset + complete);
  });
}

void Trainer::Commit(int64_t step) {
  const float* update = &contributions_.front()[kUpdateOffset];
  float* state = runner_->state().data();
  std::copy_n(update, runner_->model().buffers().end, state);
  const auto optimize = [&](Range range, const float* gradient) {
    optimizer_->Step(step + 1, range, gradient, state);
  };
  runner_->plan().Gradients(update, {.take = optimize, .touches = updated_arrays_});
}

}  // namespace podring
