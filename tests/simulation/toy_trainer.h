#pragma once

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "common/random.h"
#include "executor/collective/all_reduce.h"
#include "executor/recovery/trainer.h"
#include "tests/simulation/scenario.h"

namespace podring::simulation {

// A few numbers in place of a model, with the real all-reduce. A replica that is left out or
// counted twice, a step that is skipped or repeated, and any other order of summing all change its
// bits.
class ToyTrainer final : public Trainer {
 public:
  static constexpr int kWeights = 12;

  struct Hooks {
    // Stands for one replica's work, and returns the time that it took.
    std::function<absl::Duration()> pass;
    std::function<void(int64_t steps, uint32_t crc32c)> committed;
  };

  ToyTrainer(const Scenario& scenario, Hooks hooks);

  const EpochPlan& epoch_plan() const override { return epoch_plan_; }
  bool validates() const override { return scenario_.validates; }
  int most_replicas() const override { return scenario_.training.replicas(); }
  FloatArrays arrays() override { return arrays_; }
  RateChanges& rates() override { return rates_; }
  std::vector<double> RateFactorsAt(int64_t /*step*/) const override { return {1}; }

  void Place(const ProcessGroup& group) override;
  absl::StatusOr<Outcome> Step(int64_t step, int signal) override;
  absl::StatusOr<proto::Totals> Validate(Barrier barrier) override;
  bool WeightsAreFinite() const override { return true; }
  void KeepAsBest() override { best_ = weights_; }
  absl::StatusOr<proto::Fitted> Result(bool kept, int64_t steps) override;

 private:
  using Array = std::array<float, kWeights>;
  static constexpr int kFigures = 3;

  void TouchRows(RandomKey key, int64_t replica);
  Array SummedGradient() const;

  const Scenario& scenario_;
  const Hooks hooks_;
  const EpochPlan epoch_plan_;
  RateChanges rates_ = {{0, {scenario_.training.optimizer().learning_rate()}}};
  Array weights_{};
  Array momentum_{};
  Array best_{};
  std::array<std::span<float>, 3> arrays_ = {weights_, momentum_, best_};

  ProcessGroup group_;
  std::vector<std::vector<float>> contributions_;
  Arena arena_;
  std::optional<RowSum> rows_;  // Of a table whose rows are the weights.
  std::optional<AllReduce> all_reduce_;
};

}  // namespace podring::simulation
