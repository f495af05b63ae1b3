// From the executors' figures to the tables, the verdict and the page.
#include <gmock/gmock.h>

#include <array>
#include <string>

#include "driver/bench/json.h"
#include "driver/bench/page.h"
#include "driver/bench/plots.h"
#include "driver/bench/tables.h"
#include "driver/bench/verdict.h"
#include "executor/recovery/step_log.h"

namespace podring::bench {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::Not;

Throughput Row(int batch_size, int executors, double rate, std::array<double, kPhases> step) {
  return {.model = "net",
          .batch_size = batch_size,
          .executors = executors,
          .operations = 1'000'000,
          .samples_per_second = {.median = rate, .min = 0.9 * rate, .max = 1.2 * rate},
          .step_seconds = step};
}

// Its two executors can do 100,000 samples a second.
Results Of(std::vector<Throughput> training) {
  return {.setting = {.executors = 2, .threads = 2},
          .peak_flops = Spread::Of({25e9}),
          .training = std::move(training)};
}

TEST(StepLog, CallsTheLeastTimeInTheRingCommunicationAndTheRestWaiting) {
  // They take turns to be late, which their means would hide.
  std::array<StepLog, 2> logs;
  for (int step = 0; step < 1000; ++step) {
    logs[step % 2].Add({.data_seconds = 1, .compute_seconds = 10, .ring_seconds = 8});
    logs[1 - step % 2].Add({.data_seconds = 3, .compute_seconds = 14, .ring_seconds = 2});
  }
  const proto::StepTimes times = StepLog::Merge(logs);
  EXPECT_THAT((std::array{times.data(), times.compute(), times.communication(), times.waiting()}),
              ElementsAre(2000, 12'000, 2000, 3000));
  EXPECT_EQ(times.steps(), 1000);
}

TEST(StepLog, NeverFindsMoreCommunicationThanTimeInTheRing) {
  std::array<StepLog, 2> logs;
  for (int step = 0; step < 1000; ++step) {
    for (StepLog& log : logs) log.Add({.ring_seconds = step < 999 ? 0.0 : 5.0});
  }
  EXPECT_EQ(StepLog::Merge(logs).communication(), 5);
  EXPECT_EQ(StepLog::Merge(logs).waiting(), 0);
}

TEST(Spread, IsTheMedianAndTheRange) {
  EXPECT_THAT(Spread::Of({7}), FieldsAre(7, 7, 7));
  EXPECT_THAT(Spread::Of({100, 1, 2}), FieldsAre(2, 1, 100));
  EXPECT_THAT(Spread::Of({4, 100, 1, 2}), FieldsAre(3, 1, 100));
}

TEST(Tables, HoldARunToThePeakAndToItsOwnRunAlone) {
  const Results results = Of({Row(32, 1, 10'000, {0, 1, 0, 0}), Row(64, 1, 20'000, {0, 1, 0, 0}),
                              Row(64, 2, 30'000, {1e-4, 12e-4, 5e-4, 2e-4})});
  EXPECT_THAT(Tables(results).back().rows.back(),
              ElementsAre("net", "64", "2", "30000", "27000 to 36000", "1.50x", "30.0", "30%",
                          "2.00", "5%", "60%", "25%", "10%"));
}

TEST(Verdict, NamesTheLargestPartOfAStepOnAllExecutors) {
  const auto verdict = [](double rate, std::array<double, kPhases> step, bool streamed = false) {
    Results results = Of({Row(32, 1, 9000, {0, 1, 0, 0}), Row(32, 2, rate, step),
                          Row(256, 2, 24'000, {0, 1, 0, 0})});
    results.setting.streamed = streamed;
    return Verdict(results);
  };
  EXPECT_EQ(verdict(8000, {1, 2, 6, 1}),
            "net at batch 32 is bound by communication, which takes 60% of a step. Try "
            "--batch-size 256, which was 3.0 times as fast, or one executor, which was faster than "
            "all together.");
  EXPECT_THAT(verdict(30'000, {1, 2, 6, 1}),
              HasSubstr("a larger --batch-size, or fewer executors"));
  EXPECT_THAT(verdict(8000, {6, 2, 1, 1}, true), AllOf(HasSubstr("by data"), HasSubstr("-memory")));
  EXPECT_THAT(verdict(8000, {6, 2, 1, 1}), Not(HasSubstr("streamed")));
  EXPECT_THAT(verdict(8000, {1, 2, 1, 6}), HasSubstr("by waiting"));
  EXPECT_THAT(verdict(40'000, {1, 6, 2, 1}),
              AllOf(HasSubstr("by compute"), HasSubstr("well used")));
  EXPECT_THAT(verdict(20'000, {1, 6, 2, 1}), HasSubstr("podring explain"));
  EXPECT_EQ(Verdict({}), "");
}

TEST(Axis, HoldsItsValues) {
  for (const double most : {0.004, 0.31, 1.0, 2.5, 100.0, 9999.0}) {
    const double linear = Axis::Linear("", most).Place(most);
    EXPECT_TRUE(linear > 0.7 && linear <= 1) << most;
    const Axis logarithmic = Axis::Logarithmic("", most, most);
    EXPECT_TRUE(logarithmic.Place(most) >= 0 && logarithmic.Place(most) <= 1) << most;
  }
}

TEST(Page, KeepsTheUsersTextText) {
  const std::string hostile = "\"><script>&</svg>";
  Results results = Of({Row(32, 1, 9000, {0, 1, 0, 0}), Row(32, 2, 8000, {1, 2, 6, 1})});
  for (Throughput& run : results.training) run.model = hostile;
  results.setting.data = hostile;
  results.setting.cpus = {hostile};
  results.accuracy = {.model = hostile, .curve = {{.number = 1, .seconds = 1, .accuracy = 0.5}}};
  results.recovery = {.model = hostile};
  results.notes = {hostile};
  EXPECT_THAT(ResultsPage(results),
              AllOf(Not(HasSubstr("<script")), HasSubstr("&quot;&gt;&lt;script&gt;&amp;&lt;/svg")));
  EXPECT_THAT(ResultsJson(results), HasSubstr(R"("data": "\"><script>&</svg>")"));
}

}  // namespace
}  // namespace podring::bench
