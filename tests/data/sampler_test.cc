#include "data/sampling/sampler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "common/range.h"

namespace podring {
namespace {

proto::TrainingSpec Spec(int replicas, int batch_size, uint64_t seed = 1) {
  proto::TrainingSpec spec;
  spec.set_replicas(replicas);
  spec.set_batch_size(batch_size);
  spec.set_epochs(3);
  spec.set_shuffle(true);
  spec.set_seed(seed);
  return spec;
}

// Every sample that the epoch takes, by step and then by replica.
std::vector<int64_t> EpochOrder(const proto::TrainingSpec& spec, int64_t samples, int epoch,
                                int64_t sample_bytes = 1) {
  Sampler sampler(spec, samples, sample_bytes);
  std::vector<int64_t> order;
  for (int64_t step = 0; step < sampler.epoch_plan().steps(); ++step) {
    if (sampler.epoch_plan().epoch(step) != epoch) continue;
    EXPECT_FALSE(sampler.Samples(step, 0).empty());
    for (int replica = 0; replica < spec.replicas(); ++replica) {
      for (const int64_t sample : sampler.Samples(step, replica)) order.push_back(sample);
    }
  }
  return order;
}

std::vector<int64_t> Iota(int64_t count) {
  std::vector<int64_t> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

TEST(RangeTest, PartsTileTheRangeWithTheLongerOnesFirst) {
  for (const int64_t size : {0, 1, 7, 101, 10'000}) {
    for (int64_t parts = 1; parts <= 8; ++parts) {
      const Range whole{.begin = 5, .end = 5 + size};
      int64_t next = whole.begin;
      for (int64_t index = 0; index < parts; ++index) {
        const Range part = whole.Part(index, parts);
        EXPECT_EQ(part.begin, next);
        EXPECT_EQ(part.size(), size / parts + (index < size % parts ? 1 : 0));
        next = part.end;
      }
      EXPECT_EQ(next, whole.end);
    }
  }
}

TEST(RangeTest, ExcludesItsEnd) {
  const Range range{.begin = 2, .end = 4};
  EXPECT_FALSE(range.contains(1));
  EXPECT_TRUE(range.contains(2));
  EXPECT_FALSE(range.contains(4));
}

TEST(ScheduleTest, EndsEachEpochOnAShortBatch) {
  const EpochPlan epoch_plan(Spec(1, 4), 10);
  EXPECT_EQ(epoch_plan.steps(), 9);
  EXPECT_EQ(epoch_plan.Batch(2), (Range{8, 10}));
  EXPECT_TRUE(epoch_plan.EndsEpoch(2));
  EXPECT_EQ(epoch_plan.Batch(3), (Range{0, 4}));
  EXPECT_FALSE(epoch_plan.EndsEpoch(3));
  EXPECT_EQ(epoch_plan.epoch(3), 1);
}

TEST(ScheduleTest, MaxStepsOnlyShortensAJob) {
  proto::TrainingSpec spec = Spec(1, 4);
  spec.set_max_steps(5);
  EXPECT_EQ(EpochPlan(spec, 10).steps(), 5);
  spec.set_max_steps(50);
  EXPECT_EQ(EpochPlan(spec, 10).steps(), 9);
}

TEST(SamplerTest, AnEpochTakesEverySampleOnceInOneOrderForAnyReplicas) {
  for (const int64_t samples : {1, 7, 101, 10'000}) {
    const std::vector<int64_t> order = EpochOrder(Spec(1, 32), samples, 1);
    std::vector<int64_t> sorted = order;
    std::ranges::sort(sorted);
    EXPECT_EQ(sorted, Iota(samples));
    for (const int replicas : {2, 3, 4, 5, 7}) {
      EXPECT_EQ(EpochOrder(Spec(replicas, 33), samples, 1), order) << replicas;
    }
  }
}

TEST(SamplerTest, TheOrderChangesWithEpochAndSeed) {
  const std::vector<int64_t> order = EpochOrder(Spec(2, 8), 101, 0);
  EXPECT_EQ(EpochOrder(Spec(2, 8), 101, 0), order);
  EXPECT_NE(EpochOrder(Spec(2, 8), 101, 1), order);
  EXPECT_NE(EpochOrder(Spec(2, 8, 2), 101, 0), order);
  // As it would if the epoch were added to the seed.
  EXPECT_NE(EpochOrder(Spec(2, 8, 2), 101, 0), EpochOrder(Spec(2, 8, 1), 101, 1));
}

TEST(SamplerTest, AStepDoesNotDependOnTheStepsAskedBefore) {
  Sampler used(Spec(2, 8), 101, 1);
  used.Samples(30, 0);
  EXPECT_TRUE(std::ranges::equal(used.Samples(3, 1), Sampler(Spec(2, 8), 101, 1).Samples(3, 1)));
}

TEST(SamplerTest, WithoutShufflingSamplesComeInOrder) {
  proto::TrainingSpec spec = Spec(3, 8);
  spec.set_shuffle(false);
  EXPECT_EQ(EpochOrder(spec, 101, 2), Iota(101));
}

TEST(SamplerTest, EveryPermutationIsEquallyLikely) {
  std::map<std::vector<int64_t>, int> counts;
  for (int seed = 0; seed < 6'000; ++seed) ++counts[EpochOrder(Spec(1, 3, seed), 3, 0)];
  EXPECT_EQ(counts.size(), 6);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1'000, 120);
}

// 16 to a block, and 20,011 are too many to permute whole.
constexpr int64_t kLargeSampleBytes = 16 << 10;
constexpr int64_t kManySamples = 20'011;

TEST(BlockShuffleTest, AnEpochTakesEverySampleOnce) {
  for (const auto& [replicas, batch_size] :
       {std::pair(1, 32), {3, 32}, {7, 5}, {20, 4'099}, {2, 30'000}}) {
    std::vector<int64_t> order =
        EpochOrder(Spec(replicas, batch_size), kManySamples, 1, kLargeSampleBytes);
    EXPECT_NE(order, EpochOrder(Spec(replicas, batch_size), kManySamples, 2, kLargeSampleBytes));
    std::ranges::sort(order);
    EXPECT_EQ(order, Iota(kManySamples)) << replicas;
  }
}

TEST(BlockShuffleTest, AReplicaReadsWholeBlocksFromAllOverTheSplit) {
  Sampler sampler(Spec(2, 32), kManySamples, kLargeSampleBytes);
  const Range window = sampler.WindowOf(100);
  std::set<int64_t> taken;
  std::set<int64_t> tenths;
  int neighbours_in_a_batch = 0;
  for (int64_t step = window.begin; step < window.end; ++step) {
    const std::span<const int64_t> slice = sampler.Samples(step, 1);
    taken.insert(slice.begin(), slice.end());
    for (const int64_t sample : slice) tenths.insert(sample * 10 / kManySamples);
    for (size_t i = 1; i < slice.size(); ++i) {
      neighbours_in_a_batch += slice[i] == slice[i - 1] + 1 ? 1 : 0;
    }
  }
  EXPECT_EQ(taken.size(), 64 * 16);
  EXPECT_LE(
      std::ranges::count_if(taken, [&](int64_t sample) { return !taken.contains(sample - 1); }),
      65);
  EXPECT_EQ(tenths.size(), 10);
  EXPECT_LT(neighbours_in_a_batch, 8);
}

TEST(BlockShuffleTest, AStepDoesNotDependOnTheStepsAskedBefore) {
  Sampler used(Spec(3, 8), kManySamples, kLargeSampleBytes);
  for (const int64_t step : {7'000, 3, 2'501, 2'502, 300}) {
    Sampler fresh(Spec(3, 8), kManySamples, kLargeSampleBytes);
    EXPECT_TRUE(std::ranges::equal(used.Samples(step, 2), fresh.Samples(step, 2))) << step;
  }
}

}  // namespace
}  // namespace podring
