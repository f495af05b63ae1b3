#include "data/series/windows.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

namespace podring {
namespace {

struct RandomSeries {
  explicit RandomSeries(int seed) : random(seed) {
    windowing.set_window(1 + Below(6));
    windowing.set_horizon(1 + Below(4));
    windowing.mutable_calendar()->set_step(5);
    for (int i = 0; i < width; ++i) windowing.add_features()->set_mean(-i - 1);
    std::vector<int> labels(width);
    std::iota(labels.begin(), labels.end(), 0);
    std::ranges::shuffle(labels, random);
    windowing.mutable_labels()->Assign(labels.begin(), labels.begin() + 1 + Below(width));
    // One series may well end a step before the next begins.
    for (int series = Below(4), time = 0; series >= 0; --series) {
      const int64_t begin = std::ssize(table.times);
      table.series.push_back({.begin = begin, .end = begin + 1 + Below(60)});
      while (std::ssize(table.times) < table.series.back().end) {
        time += Below(20) == 0 ? 10 : 5;
        table.times.push_back({.at = static_cast<long double>(time)});
        for (int i = 0; i < width; ++i)
          table.values.push_back(Below(25) == 0 ? NAN : static_cast<float>(table.values.size()));
      }
    }
  }

  int Below(int limit) { return static_cast<int>(random() % limit); }
  float Stored(int64_t row, int feature) const { return table.values[row * width + feature]; }
  bool Unbroken(int64_t start, int64_t rows) const {
    return table.times[start + rows - 1].at - table.times[start].at == 5 * (rows - 1);
  }

  // By the definition, a window at a time.
  std::vector<int64_t> Starts(const std::vector<Range>& parts) const {
    const int rows = windowing.window() + windowing.horizon();
    std::vector<int64_t> starts;
    for (const Range part : parts) {
      for (int64_t start = part.begin; start + rows <= part.end; ++start) {
        bool whole = Unbroken(start, rows);
        for (int64_t row = start + windowing.window(); row < start + rows; ++row) {
          for (const int label : windowing.labels()) whole &= !std::isnan(Stored(row, label));
        }
        if (whole) starts.push_back(start);
      }
    }
    return starts;
  }

  float LastKnown(int64_t row, int feature) const {
    const Range series = *std::ranges::upper_bound(table.series, row, {}, &Range::end);
    while (row >= series.begin && std::isnan(Stored(row, feature))) --row;
    return row < series.begin ? static_cast<float>(-feature - 1) : Stored(row, feature);
  }

  std::mt19937 random;
  int width = 1 + Below(4);
  proto::Windowing windowing;
  SeriesTable table;
};

TEST(WindowsTest, CrossNoSeriesGapOrSplit) {
  size_t windows = 0;
  for (int seed = 0; seed < 300; ++seed) {
    RandomSeries made(seed);
    const double fraction = made.Below(60) / 100.0;
    const auto [kept, held_out] = HoldOutLatest(made.table, fraction);
    std::vector<int64_t> last;
    for (size_t i = 0; i < kept.size(); ++i) {
      const Range all = made.table.series[i];
      ASSERT_EQ(kept[i], (Range{.begin = all.begin, .end = held_out[i].begin}));
      ASSERT_EQ(held_out[i].end, all.end);
      ASSERT_NEAR(held_out[i].size(), fraction * all.size(), 0.5);
      const int64_t start = all.end - made.windowing.window();
      if (start >= all.begin && made.Unbroken(start, made.windowing.window()))
        last.push_back(start);
    }
    for (const std::vector<Range>& parts : {kept, held_out}) {
      ASSERT_EQ(FindWindows(made.table, made.windowing, parts).rows, made.Starts(parts)) << seed;
      windows += made.Starts(parts).size();
    }
    ASSERT_EQ(FindLastWindows(made.table, made.windowing).rows, last) << seed;
  }
  EXPECT_GT(windows, 3000);
}

TEST(WindowsTest, HoldTheLastKnownValuesAndThenTheLabels) {
  for (int seed = 0; seed < 100; ++seed) {
    RandomSeries made(seed);
    const proto::Windowing& windowing = made.windowing;
    const std::vector<int64_t> starts = made.Starts(made.table.series);
    SeriesTable filled = made.table;
    EXPECT_EQ(FillMissing(filled, windowing),
              std::ranges::count_if(made.table.values, [](float x) { return std::isnan(x); }));
    const auto split = WindowSplit(std::make_shared<const std::vector<float>>(filled.values),
                                   starts, windowing, /*labelled=*/true, "table");
    std::vector<int64_t> indices(split->size());
    std::iota(indices.begin(), indices.end(), 0);
    std::ranges::shuffle(indices, made.random);
    Fetched fetched;
    ASSERT_TRUE(split->Fetch(indices, fetched).ok());
    std::vector<float> inputs;
    std::vector<float> targets;
    for (const int64_t index : indices) {
      int64_t row = starts.at(index);
      for (int step = 0; step < windowing.window(); ++step, ++row) {
        for (int i = 0; i < made.width; ++i) inputs.push_back(made.LastKnown(row, i));
      }
      for (int step = 0; step < windowing.horizon(); ++step, ++row) {
        for (const int label : windowing.labels()) targets.push_back(made.Stored(row, label));
      }
    }
    EXPECT_TRUE(std::ranges::equal(fetched.batch->fields[0].as<float>(), inputs)) << seed;
    EXPECT_TRUE(std::ranges::equal(fetched.batch->fields[1].as<float>(), targets)) << seed;
  }
}

}  // namespace
}  // namespace podring
