#include "tests/simulation/scenario.h"

#include <algorithm>

namespace podring::simulation {
namespace {

constexpr int kMostExecutors = 64;

void DrawJob(Dice& dice, Scenario& scenario) {
  const int executors =
      dice.Chance(0.02) ? kMostExecutors
                        : static_cast<int>(dice.Spread(1, dice.Chance(0.2) ? kMostExecutors : 8));
  const int replicas = dice.Chance(0.5) ? executors : executors + dice.Between(1, 6);
  scenario.cluster.set_num_executors(executors);
  scenario.cluster.set_min_executors(dice.Chance(0.7) ? 1 : dice.Between(1, (executors + 1) / 2));
  scenario.cluster.set_max_executors(std::min(replicas, kMostExecutors));
  scenario.cluster.set_executor_cores(1);
  scenario.cluster.set_executor_timeout_seconds(10);

  proto::TrainingSpec& training = scenario.training;
  training.set_replicas(replicas);
  training.set_batch_size(2 * replicas);
  training.set_epochs(dice.Between(1, 6));
  scenario.samples = dice.Between(4 * replicas, 20 * replicas);
  if (dice.Chance(0.2)) training.set_max_steps(dice.Between(1, 30));
  scenario.validates = dice.Chance(0.6);
  if (scenario.validates) {
    training.mutable_selection()->set_monitor(proto::Metric::LOSS);
    training.mutable_selection()->set_keep_best(dice.Chance(0.6));
    training.mutable_selection()->set_patience(dice.Chance(0.3) ? 2 : 0);
  }
  if (dice.Chance(0.6)) {
    scenario.checkpoints.set_dir("checkpoints");
    scenario.checkpoints.set_every_steps(dice.Chance(0.5) ? dice.Between(1, 12) : 0);
    scenario.checkpoints.set_every_seconds(dice.Spread(0.1, 60));
    scenario.executors_write = dice.Chance(0.5);
  }
}

// Each seed has only some kinds of fault, at only some kinds of point, so that the rare ones are
// not crowded out.
void DrawFaults(Dice& dice, Scenario& scenario) {
  const int executors = scenario.cluster.num_executors();
  if (executors > 1 && dice.Chance(0.05)) {
    scenario.faults = {Fault::kCorrupt};
    scenario.fault_budget = 1;
    scenario.rates[kPass] = 0.2 / scenario.training.replicas();
    return;
  }
  scenario.gentle = dice.Chance(0.25);
  const auto kinds = static_cast<int>(scenario.gentle ? Fault::kKill : Fault::kCorrupt);
  for (int count = dice.Between(1, 5); count > 0; --count) {
    scenario.faults.push_back(static_cast<Fault>(dice.Between(0, kinds - 1)));
  }
  scenario.fault_budget = dice.Between(1, 16);
  for (double& rate : scenario.rates) {
    rate = dice.Chance(0.6) ? dice.Spread(0.02, 0.5) / executors : 0;
  }
  scenario.rates[kFrame] /= 4 + executors;
  scenario.rates[kStore] *= executors;
}

void DrawSchedule(Dice& dice, Scenario& scenario) {
  scenario.training.mutable_optimizer()->set_learning_rate(0.125);
  if (dice.Chance(0.3)) {
    proto::Plateau& plateau = *scenario.training.mutable_schedule()->mutable_plateau();
    plateau.set_factor(0.5);
    plateau.set_patience(dice.Between(0, 1));
  }
  scenario.pauses.set_epochs(dice.Chance(0.3));
  if (dice.Chance(0.2)) scenario.pauses.add_periods(dice.Between(1, 7));
}

void DrawGradient(Dice& dice, Scenario& scenario) {
  if (dice.Chance(0.25)) scenario.order = SumOrder::kRing;
  if (dice.Chance(0.08)) scenario.ballast_floats = static_cast<int64_t>(dice.Spread(4e3, 3e5));
  scenario.has_embeddings = dice.Chance(0.4);
}

}  // namespace

Scenario Scenario::OfSeed(uint64_t seed) {
  Dice dice(seed);
  Scenario scenario = {.seed = seed};
  DrawJob(dice, scenario);
  scenario.pass_time = dice.Seconds(0.005, 0.8);
  scenario.latency_seconds = dice.Spread(1e-4, 0.02);
  scenario.frames_in_flight = dice.Between(1, 8);
  scenario.shared_memory = dice.Chance(0.3);
  scenario.duplicated_reports = dice.Chance(0.3) ? 0.2 : 0;
  DrawFaults(dice, scenario);
  scenario.nodes = dice.Between(1, 5);
  DrawSchedule(dice, scenario);
  DrawGradient(dice, scenario);
  return scenario;
}

Scenario Scenario::Quiet() const {
  Scenario quiet = *this;
  quiet.cluster.set_num_executors(1);
  quiet.cluster.set_min_executors(1);
  quiet.pass_time = absl::Microseconds(1);
  quiet.fault_budget = 0;
  return quiet;
}

}  // namespace podring::simulation
