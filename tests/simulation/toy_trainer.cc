#include "tests/simulation/toy_trainer.h"

#include <absl/status/status_macros.h>

#include <cmath>
#include <utility>

#include "executor/collective/all_gather.h"
#include "tests/models/floats.h"

namespace podring::simulation {

ToyTrainer::ToyTrainer(const Scenario& scenario, Hooks hooks)
    : scenario_(scenario),
      hooks_(std::move(hooks)),
      epoch_plan_(scenario.training, scenario.samples) {
  if (!scenario.has_embeddings) return;
  rows_.emplace(RowListShape{.tables = {{.rows = kWeights, .dim = 1}},
                             .most_rows = kWeights,
                             .most_floats = 1 + kWeights * (kRowKeyFloats + 1)},
                scenario.training.replicas(), arena_);
}

void ToyTrainer::Place(const ProcessGroup& group) {
  group_ = group;
  const int64_t floats = kFigures + kWeights + scenario_.ballast_floats;
  contributions_.assign(group.placement.hosted().size(), std::vector<float>(floats));
  const std::array segments = {
      Segment{.range = {.end = kFigures + 4}},
      Segment{.range = {.begin = kFigures + 4, .end = kFigures + 8}, .source = 0},
      Segment{.range = {.begin = kFigures + 8, .end = floats}}};
  all_reduce_.emplace(
      group, std::vector<std::span<float>>(contributions_.begin(), contributions_.end()), segments,
      AllReduceOptions{.rows = rows_ ? &*rows_ : nullptr, .order = scenario_.order});
}

void ToyTrainer::TouchRows(RandomKey key, int64_t replica) {
  float* list = rows_->Room({replica, replica + 1}).data();
  float* end = list + 1;
  for (int i = 0; i < kWeights; ++i) {
    const double draw = key.Child(kWeights + i).Unit();
    if (draw > 0.25) continue;
    SetKeyOfRow(end, /*table=*/0, /*id=*/(i + replica) % kWeights);
    end += kRowKeyFloats;
    *end++ = static_cast<float>(draw);
  }
  *list = std::bit_cast<float>(static_cast<uint32_t>(end - list - 1));
}

ToyTrainer::Array ToyTrainer::SummedGradient() const {
  const std::vector<float>& sum = contributions_.front();
  Array gradient{};
  std::copy_n(&sum[kFigures], kWeights, gradient.begin());
  for (size_t i = kFigures + kWeights; i < sum.size(); i += kChunkFloats) {
    gradient[i % kWeights] += sum[i];
  }
  for (const uint32_t offset : rows_ ? rows_->offsets() : std::span<const uint32_t>()) {
    const float* row = rows_->lists() + offset;
    gradient[KeyOfRow(row)] += row[kRowKeyFloats];
  }
  return gradient;
}

absl::StatusOr<Trainer::Outcome> ToyTrainer::Step(int64_t step, int signal) {
  Outcome outcome;
  const Range hosted = group_.placement.hosted();
  for (int64_t replica = hosted.begin; replica < hosted.end; ++replica) {
    ABSL_RETURN_IF_ERROR(group_.CheckIntact());
    outcome.pass_seconds += absl::ToDoubleSeconds(hooks_.pass());
    ++outcome.passes;
    auto& own = contributions_[replica - hosted.begin];
    const RandomKey key = RandomKey(scenario_.seed, RandomUse::kDropout).Child(step).Child(replica);
    for (int i = 0; i < kWeights; ++i) {
      const auto noise = static_cast<float>(key.Child(i).Unit() - 0.5);
      own[kFigures + i] = std::ldexp(noise, -static_cast<int>(replica % 7)) +
                          std::sin(weights_[(i + replica) % kWeights]);
    }
    for (size_t i = kFigures + kWeights; i < own.size(); i += kChunkFloats) {
      own[i] = static_cast<float>(key.Child(i).Unit());
    }
    if (rows_) TouchRows(key, replica);
    own[0] = std::abs(own[kFigures + kWeights - 1]);
    own[1] =
        static_cast<float>(epoch_plan_.Batch(step).Part(replica, group_.placement.replicas).size());
    own[2] = static_cast<float>(replica == hosted.begin ? signal : 0);
  }
  ABSL_RETURN_IF_ERROR(all_reduce_->Finish());

  const auto& sum = contributions_.front();
  const Array gradient = SummedGradient();
  for (int i = 0; i < kWeights; ++i) {
    momentum_[i] = momentum_[i] / 2 + gradient[i];
    weights_[i] -= momentum_[i] * static_cast<float>(RatesAt(rates_, step).front());
  }
  hooks_.committed(step + 1, Crc32cOf(FloatArrays(arrays_).first(2)));
  outcome.loss_sum = sum[0];
  outcome.samples = static_cast<int64_t>(sum[1]);
  outcome.signal = static_cast<int>(sum[2]);
  return outcome;
}

absl::StatusOr<proto::Totals> ToyTrainer::Validate(Barrier barrier) {
  const Placement& placement = group_.placement;
  std::vector<float> losses(placement.replicas);
  for (int64_t replica = placement.hosted().begin; replica < placement.hosted().end; ++replica) {
    for (int batch = 0; batch < scenario_.validation_batches; ++batch) {
      ABSL_RETURN_IF_ERROR(barrier.Poll());
      hooks_.pass();
    }
    losses[replica] = std::sin(100 * weights_[replica % kWeights]);
  }
  ABSL_RETURN_IF_ERROR(barrier.Wait());
  ABSL_RETURN_IF_ERROR(
      AllGather(group_, std::span(losses), [&](int rank) { return placement.Hosted(rank); }));
  proto::Totals totals;
  for (const float loss : losses) totals.set_loss_sum(totals.loss_sum() + loss);
  totals.set_weight(placement.replicas);
  return totals;
}

absl::StatusOr<proto::Fitted> ToyTrainer::Result(bool kept, int64_t /*steps*/) {
  proto::Fitted fitted;
  fitted.set_state(CordOf(kept ? best_ : weights_));
  return fitted;
}

}  // namespace podring::simulation
