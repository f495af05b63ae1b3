// PODRING_SIMULATION_SEEDS=FIRST-LAST chooses the schedules. With a single seed, the driver's log
// is shown.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <spdlog/spdlog.h>

#include <cstdio>
#include <cstdlib>
#include <functional>

#include "common/range.h"
#include "data/sampling/sampler.h"
#include "tests/simulation/world.h"

namespace podring::simulation {
namespace {

Range Seeds() {
  const char* given = std::getenv("PODRING_SIMULATION_SEEDS");
  if (given == nullptr) return {.end = 2000};
  const std::vector<std::string> ends = absl::StrSplit(given, '-');
  return {.begin = std::stoll(ends.front()), .end = std::stoll(ends.back()) + 1};
}

// What goes into metrics.jsonl and the summary, whenever the reports happened to fall.
std::vector<std::string> EpochsAndEnd(const Scenario& scenario, const History& history) {
  const EpochPlan epoch_plan(scenario.training, scenario.samples);
  std::vector<std::string> lines;
  for (proto::ProgressReport progress_report : history.progress_reports) {
    const bool last = progress_report.steps() == history.progress_reports.back().steps();
    progress_report.clear_seconds();
    if (last || epoch_plan.EndsEpoch(progress_report.steps() - 1))
      lines.push_back(progress_report.SerializeAsString());
  }
  return lines;
}

History Check(const Scenario& scenario) {
  const History quiet = Simulate(scenario.Quiet(), nullptr);
  History history = Simulate(scenario, &quiet);
  EXPECT_THAT(history.violations, testing::IsEmpty());
  if (history.corrupted >= 0) {
    const absl::Status verdict = history.result.status();
    EXPECT_TRUE(absl::IsDataLoss(verdict)) << verdict;
    const std::string culprit = absl::StrCat("executor ", history.corrupted, " ");
    EXPECT_THAT(verdict.message(),
                testing::HasSubstr(scenario.cluster.num_executors() > 2 ? "weights of " + culprit
                                                                        : culprit));
  } else if (history.result.ok()) {
    EXPECT_TRUE(history.result->SerializeAsString() == quiet.result->SerializeAsString());
    EXPECT_TRUE(EpochsAndEnd(scenario, history) == EpochsAndEnd(scenario, quiet));
  } else {
    ADD_FAILURE() << history.result.status();
  }
  return history;
}

History Check(uint64_t seed) {
  SCOPED_TRACE(absl::StrCat("replay with PODRING_SIMULATION_SEEDS=", seed));
  return Check(Scenario::OfSeed(seed));
}

// Small jobs under only these faults, to reach what the mix of all faults rarely does.
void CheckOften(const std::vector<Fault>& faults, const std::function<void(Scenario&)>& adjust) {
  spdlog::set_level(spdlog::level::off);
  for (uint64_t seed = 0; seed < 1000 && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Scenario scenario = Scenario::OfSeed(seed);
    if (scenario.training.replicas() < 3 || scenario.cluster.num_executors() > 4) continue;
    scenario.faults = faults;
    scenario.gentle = false;
    scenario.fault_budget = 4;
    scenario.ballast_floats = 0;
    adjust(scenario);
    Check(scenario);
  }
}

// All are asked to end, and the first that is asked to save dies.
TEST(Simulation, ASecondHolderSavesTheState) {
  CheckOften({Fault::kTerminateAll, Fault::kKill}, [](Scenario& scenario) {
    // Of three executors that train together, two faults leave one that has the state.
    scenario.cluster.set_num_executors(3);
    scenario.cluster.set_min_executors(3);
    scenario.fault_budget = 2;
    scenario.gentle = true;
    scenario.rates = {};
    scenario.rates[kPass] = 0.02;
    scenario.rates[kCommand] = 0.05;
  });
}

// An executor is cut off after steps that only pauses have told of.
TEST(Simulation, APauseCountsAsProgress) {
  CheckOften({Fault::kCutAllLinks}, [](Scenario& scenario) {
    scenario.pauses.add_periods(1);
    scenario.rates = {};
    scenario.rates[kPass] = 0.1;
  });
}

TEST(Simulation, EveryScheduleEndsOnTheQuietRunsResult) {
  const Range seeds = Seeds();
  spdlog::set_level(seeds.size() == 1 ? spdlog::level::info : spdlog::level::off);
  std::map<Fault, int> faults;
  int total = 0;
  int recoveries = 0;
  for (int64_t seed = seeds.begin; seed < seeds.end && !HasFailure(); ++seed) {
    const History history = Check(seed);
    for (const auto& [fault, count] : history.faults) {
      faults[fault] += count;
      total += count;
    }
    recoveries += history.recoveries;
  }
  std::printf("%d faults, %d recoveries\n", total, recoveries);
  if (seeds.size() < 200 || HasFailure()) return;
  EXPECT_EQ(std::ssize(faults), static_cast<int>(Fault::kCount)) << "a kind of fault never struck";
  EXPECT_GT(recoveries, seeds.size() / 2);
}

// One executor has two replicas to score, so the other waits for it for ten minutes.
TEST(Simulation, AValidationWaitsForAnExecutorThatMakesProgress) {
  Scenario scenario = {.samples = 12,
                       .validates = true,
                       .validation_batches = 600,
                       .pass_time = absl::Seconds(1),
                       .latency_seconds = 1e-3};
  scenario.training.set_replicas(3);
  scenario.training.set_batch_size(6);
  scenario.training.set_epochs(1);
  scenario.cluster.set_num_executors(2);
  scenario.cluster.set_min_executors(1);
  scenario.cluster.set_max_executors(2);
  scenario.cluster.set_executor_timeout_seconds(10);
  const History quiet = Simulate(scenario.Quiet(), nullptr);
  const History history = Simulate(scenario, &quiet);
  ASSERT_TRUE(history.result.ok()) << history.result.status();
  EXPECT_EQ(history.recoveries, 0);
  EXPECT_EQ(EpochsAndEnd(scenario, history), EpochsAndEnd(scenario, quiet));
}

TEST(Simulation, ASeedReplaysExactly) {
  spdlog::set_level(spdlog::level::off);
  for (uint64_t seed = 0; seed < 10; ++seed) {
    EXPECT_EQ(Check(seed).trace, Check(seed).trace);
    EXPECT_NE(Check(seed).trace, Check(seed + 1).trace);
  }
}

}  // namespace
}  // namespace podring::simulation
