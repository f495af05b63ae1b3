#include "driver/watch/journal.h"

#include <gtest/gtest.h>

namespace podring::watch {
namespace {

TEST(Journal, KeepsAnEvenCurveOfBoundedSizeWithTheRightMeans) {
  Journal journal("job", "lenet", "data");
  for (int64_t step = 1; step <= 3000; ++step) {
    journal.OnProgress({.step = step,
                        .samples = 8 * step,
                        .seconds = 0.1 * step,
                        .recent_loss = static_cast<double>(step),
                        .recent_accuracy = 0.25});
    const std::vector<JobView::Point> curve = journal.View().curve;
    ASSERT_LE(curve.size(), Journal::kMostPoints + 1);
    ASSERT_GE(curve.size(), std::min<size_t>(step + 1, Journal::kMostPoints / 2));
    ASSERT_EQ(curve.back().step, step);
    for (int64_t i = 1; i + 1 < std::ssize(curve); ++i) ASSERT_EQ(curve[i].step, i * curve[1].step);
  }
  const JobView view = journal.View();
  for (const JobView::Point& point : view.curve) {
    EXPECT_EQ(point.loss_sum, 4 * point.step * (point.step + 1));
    EXPECT_EQ(point.correct, 2 * point.step);
  }
  EXPECT_NEAR(view.SamplesPerSecond(), 80, 1e-6);
}

TEST(Journal, KeepsBriefPeaksOfMemoryInABoundedCurve) {
  Journal journal("job", "lenet", "data");
  for (int reading = 0; reading < 3000; ++reading) {
    journal.OnExecutors({{.replicas = {.end = 1}, .resident_bytes = reading == 777 ? 900 : 100},
                         {.replicas = {.begin = 1, .end = 2}, .resident_bytes = 300},
                         {.resident_bytes = 5000}});  // It stands by.
  }
  const std::vector<JobView::MemorySample> memory = journal.View().memory;
  constexpr int kStride = 8;
  ASSERT_EQ(memory.size(), 3000 / kStride);
  for (int i = 0; i < std::ssize(memory); ++i) {
    EXPECT_EQ(memory[i].largest_bytes, i == 777 / kStride ? 900 : 300);
    EXPECT_EQ(memory[i].mean_bytes, i == 777 / kStride ? 600 : 200);
  }
}

TEST(Journal, CountsAllLossesButKeepsOnlyTheLatest) {
  Journal journal("job", "lenet", "data");
  for (int i = 0; i < 2000; ++i) journal.OnIncident(Observer::Incident::kLoss, std::to_string(i));
  const JobView view = journal.View();
  EXPECT_EQ(view.losses, 2000);
  EXPECT_EQ(view.timeline.size(), Journal::kMostEntries);
  EXPECT_EQ(view.timeline.back().text, "1999");
}

}  // namespace
}  // namespace podring::watch
