#include "executor/trainer.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace podring {
namespace {

// Places in a contribution. The score takes a whole line, so that the update stays aligned.
constexpr int64_t kLossOffset = 0;
constexpr int64_t kWeightOffset = 1;
constexpr int64_t kUpdateOffset = kStateAlignment;

std::vector<std::span<float>> AllocateContributions(Workspace& workspace, int64_t count) {
  std::vector<std::span<float>> contributions(count);
  for (std::span<float>& contribution : contributions) {
    contribution = workspace.arena().Allocate(kUpdateOffset + workspace.model().state_size());
  }
  return contributions;
}

std::vector<Segment> Exchanged(const Plan& plan) {
  std::vector<Segment> segments = {{.range = {.begin = kLossOffset, .end = kWeightOffset + 1}}};
  for (const auto& [range, source] : plan.written()) {
    segments.push_back(
        {.range = {.begin = range.begin + kUpdateOffset, .end = range.end + kUpdateOffset},
         .source = source});
  }
  return segments;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Trainer>> Trainer::Create(Workspace& workspace, Placement placement,
                                                         Link* link) {
  const Schedule schedule(workspace.training(), workspace.data().train->size());
  const auto capacity = static_cast<int>(schedule.Batch(0).Part(0, placement.replicas).size());
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Runner> runner,
                        Runner::Create(workspace, Model::Purpose::kTraining, capacity));
  return std::unique_ptr<Trainer>(
      new Trainer(workspace, schedule, std::move(runner), placement, link));
}

Trainer::Trainer(Workspace& workspace, const Schedule& schedule, std::unique_ptr<Runner> runner,
                 Placement placement, Link* link)
    : schedule_(schedule),
      state_(workspace.state()),
      runner_(std::move(runner)),
      dropout_(workspace.training().seed(), RandomUse::kDropout),
      augmentation_(workspace.training().seed(), RandomUse::kAugmentation),
      hosted_(placement.hosted()),
      contributions_(AllocateContributions(workspace, hosted_.size())),
      all_reduce_(placement, contributions_, Exchanged(runner_->plan()), link),
      optimizer_(workspace.training(), workspace.model(), schedule.steps_per_epoch(),
                 workspace.resources().isa, workspace.arena()),
      updated_arrays_(optimizer_.moments()),
      feed_(workspace.data(), workspace.training(), hosted_, workspace.spare_bytes()) {
  updated_arrays_.push_back(state_.data());
}

absl::StatusOr<float> Trainer::Step(int64_t step) {
  ABSL_RETURN_IF_ERROR(feed_.Seek(step));
  for (auto replica = static_cast<int>(hosted_.begin); replica < hosted_.end; ++replica) {
    ABSL_RETURN_IF_ERROR(RunReplica(step, replica));
  }
  ABSL_RETURN_IF_ERROR(all_reduce_.Finish());
  // The replicas divided by the number of samples, as none could know the whole batch's weight.
  const float weight = contributions_.front()[kWeightOffset];
  const float scale = weight > 0 ? static_cast<float>(schedule_.Batch(step).size()) / weight : 0;
  // Every executor has the same sum, so all stop at the same step.
  const float loss = contributions_.front()[kLossOffset] * scale;
  if (!std::isfinite(loss)) {
    return absl::AbortedError(absl::StrFormat("the loss became %s at step %d; try a lower --lr",
                                              std::isnan(loss) ? "NaN" : "infinite", step + 1));
  }
  Commit(step, scale);
  runner_->stopwatch().Lap(Stopwatch::Phase::kUpdate);
  return loss;
}

absl::Status Trainer::RunReplica(int64_t step, int replica) {
  const std::span<float> contribution = contributions_[replica - hosted_.begin];
  const std::span<const Sample> samples = feed_.Slice(replica);
  if (samples.empty()) {
    std::ranges::fill(contribution, 0.0F);
    return absl::OkStatus();
  }
  gathered_samples_ += std::ssize(samples);

  Pass pass = {.update = contribution.data() + kUpdateOffset,
               .replica = replica,
               .loss_scale = 1 / static_cast<float>(schedule_.Batch(step).size()),
               .dropout = dropout_.Child(step).Child(replica)};
  ABSL_RETURN_IF_ERROR(runner_->Forward(samples, augmentation_.Child(step).Child(replica), pass));
  ABSL_ASSIGN_OR_RETURN(const Score score, runner_->Judge(pass));
  contribution[kLossOffset] = static_cast<float>(score.loss_sum);
  contribution[kWeightOffset] = static_cast<float>(score.weight);

  // A chunk can leave only when every hosted replica has it.
  const bool last = replica == hosted_.end - 1;
  return runner_->plan().Backward(pass, runner_->stopwatch(), [&](int64_t complete) {
    if (last) all_reduce_.Offer(kUpdateOffset + complete);
  });
}

void Trainer::Commit(int64_t step, float gradient_scale) {
  const float* update = contributions_.front().data() + kUpdateOffset;
  std::copy_n(update, runner_->model().buffers().end, state_.data());
  if (optimizer_.clips()) {
    // A factored gradient is multiplied out twice, so that it never needs an array of its own.
    const auto measure = [&](Range range, const float* gradient) {
      optimizer_.Measure(range, gradient);
    };
    runner_->plan().Gradients(update, {.take = measure});
  }
  optimizer_.BeginStep(step, gradient_scale);
  const auto optimize = [&](Range range, const float* gradient) {
    optimizer_.Update(range, gradient, state_.data());
  };
  runner_->plan().Gradients(update, {.take = optimize, .touches = updated_arrays_});
}

}  // namespace podring
