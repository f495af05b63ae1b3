#include "executor/collective/all_reduce.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <map>
#include <random>

#include "tests/executor/memory_network.h"

namespace podring {
namespace {

int Below(int64_t bound, std::mt19937& random) { return static_cast<int>(random() % bound); }

// `parts` numbers from 1 that add up to `total`.
std::vector<int> RandomSplit(int total, int parts, std::mt19937& random) {
  std::vector<int> split(parts, 1);
  for (int more = parts; more < total; ++more) ++split[Below(parts, random)];
  return split;
}

// Covers `length`, some of it summed and some copied.
Segments RandomSegments(int replicas, int64_t length, std::mt19937& random) {
  Segments segments(1 + random() % 6);
  for (int i = 0; i < std::ssize(segments); ++i) {
    segments[i].range = Range{.end = length}.Part(i, std::ssize(segments));
    if (random() % 2 == 0) segments[i].source = random() % replicas;
    segments[i].bf16 = random() % 3 == 0;
  }
  return segments;
}

MemoryJob RandomlyPlaced(int replicas, std::mt19937& random) {
  const int executors = random() % 3 == 0 ? replicas : 1 + Below(replicas, random);
  const int nodes = random() % 2 == 0 ? executors : 1 + Below(executors, random);
  return {.shares = RandomSplit(replicas, executors, random),
          .node_sizes = RandomSplit(executors, nodes, random)};
}

// Sums on a network where all links take equally long, and returns how many of those times it took.
int CountHops(MemoryNetwork& network, std::deque<MemoryExecutor>& executors,
              const std::vector<Floats>& inputs) {
  network.delays = true;
  for (; network.hop < 1000; ++network.hop) {
    bool done = true;
    for (MemoryExecutor& executor : executors) {
      executor.Offer(inputs);
      done &= executor.all_reduce.done();
    }
    if (done) break;
  }
  return network.hop;
}

TEST(AllReduce, GivesTheCanonicalSumUnderAnyPlacementAndSchedule) {
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937 random(seed);
    const int replicas = 1 + Below(seed % 10 == 0 ? 40 : 8, random);
    const int64_t length = seed % 4 == 0 ? kChunkFloats * (1 + Below(3, random))
                                         : 1 + Below(seed % 4 == 1 ? 4000 : 30'000, random);
    MemoryJob job = RandomlyPlaced(replicas, random);
    job.segments = seed % 3 == 0 ? Whole(length) : RandomSegments(replicas, length, random);
    job.order = random() % 3 == 0 ? SumOrder::kRing : SumOrder::kTree;
    const std::array rounds = {RandomArrays(replicas, length, random),
                               RandomArrays(replicas, length, random)};
    const std::array sums = {CanonicalSum(rounds[0], job.segments, *job.order),
                             CanonicalSum(rounds[1], job.segments, *job.order)};

    MemoryNetwork network = {.capacity = 1U + Below(4, random)};
    std::deque<MemoryExecutor> executors = StartExecutors(network, job);
    std::vector<size_t> round_of(executors.size());
    for (size_t turn = 0, running = executors.size(); running > 0; ++turn) {
      ASSERT_LT(turn, 100'000) << "deadlock";
      const int rank = Below(std::ssize(executors), random);
      MemoryExecutor& executor = executors[rank];
      size_t& round = round_of[rank];
      if (round == rounds.size()) continue;
      executor.Offer(rounds[round], executor.offered + Below(9000, random));
      if (!executor.all_reduce.done()) continue;

      ASSERT_TRUE(executor.all_reduce.Finish().ok());
      ASSERT_TRUE(executor.arrays.front() == sums[round]);
      for (Floats& array : executor.arrays) std::ranges::fill(array, NAN);
      executor.offered = 0;
      running -= ++round == rounds.size() ? 1 : 0;
    }

    if (job.order != SumOrder::kRing) continue;
    int64_t carried = 0;
    for (const MemoryExecutor& executor : executors) carried += executor.links.floats_sent();
    // No more than any ring needs, and one hop more where a fold comes back to finish.
    const int64_t hops = 2 * (std::ssize(executors) - 1) + (replicas > std::ssize(executors));
    EXPECT_LE(carried, hops * length * std::ssize(rounds));
  }
}

TEST(AllReduce, TakesLogarithmicHopsOverFewLinks) {
  std::vector<int> counts(64);
  std::iota(counts.begin(), counts.end(), 1);
  counts.push_back(1000);
  for (const int count : counts) {
    std::mt19937 random(count);
    const int halvings = std::bit_width(count - 1U);
    // One chunk, as of a barrier, and a gradient of the size of lenet's.
    for (const int64_t length : {100, 44'426}) {
      const std::vector<Floats> inputs = RandomArrays(count, length, random);
      const Floats sum = CanonicalSum(inputs, Whole(length), SumOrder::kTree);
      for (const int nodes : {count, 1 + Below(count, random)}) {
        SCOPED_TRACE(testing::Message() << count << " on " << nodes << " nodes, " << length);
        MemoryNetwork network;
        std::deque<MemoryExecutor> executors =
            StartExecutors(network, {.shares = std::vector(count, 1),
                                     .node_sizes = RandomSplit(count, nodes, random),
                                     .segments = Whole(length)});
        const int hops = CountHops(network, executors, inputs);
        EXPECT_LE(hops, nodes == count ? halvings + 1 : 2 * halvings + 2);
        for (const MemoryExecutor& executor : executors) {
          ASSERT_TRUE(executor.arrays.front() == sum);
          if (nodes < count) continue;
          ASSERT_LE(executor.topology->peers().size(), 3 * halvings);
        }
      }
    }
  }
}

TEST(AllReduce, TakesTwiceAsManyHopsAsExecutorsInARing) {
  MemoryNetwork network;
  std::deque<MemoryExecutor> executors = StartExecutors(
      network, {.shares = std::vector(16, 1), .segments = Whole(10), .order = SumOrder::kRing});
  EXPECT_EQ(CountHops(network, executors, std::vector(16, Floats(10))), 30);
}

TEST(AllReduce, SendsAboutAsFewBytesByTheTreeAsARingWould) {
  constexpr int64_t kLength = 48 * kChunkFloats;
  for (int count = 2; count <= 20; ++count) {
    MemoryNetwork network;
    std::deque<MemoryExecutor> executors =
        StartExecutors(network, {.shares = std::vector(count, 1), .segments = Whole(kLength)});
    CountHops(network, executors, std::vector(count, Floats(kLength)));
    const int64_t by_ring = 2 * kLength * (count - 1) / count;
    for (const MemoryExecutor& executor : executors) {
      EXPECT_LE(executor.links.floats_sent(), by_ring * (std::has_single_bit(0U + count) ? 1 : 1.4))
          << count << " executors";
    }
  }
}

TEST(AllReduce, SumsWithinEachNodeFirst) {
  constexpr int64_t kLength = 64 * kChunkFloats;
  constexpr int kNodes = 4;
  for (const int pods : {2, 3, 8}) {
    MemoryNetwork network;
    std::deque<MemoryExecutor> executors =
        StartExecutors(network, {.shares = std::vector(kNodes * pods, 1),
                                 .node_sizes = std::vector(kNodes, pods),
                                 .segments = Whole(kLength)});
    CountHops(network, executors, std::vector(executors.size(), Floats(kLength)));
    int64_t between_nodes = 0;
    for (const auto& [ends, wire] : network.wires) {
      if (ends.first / pods != ends.second / pods) between_nodes += wire.floats_carried;
    }
    EXPECT_EQ(between_nodes, 2 * kLength * (kNodes - 1)) << pods << " pods on each";
  }
}

TEST(AllReduce, SharesTheWorkAmongNodesOfManyPods) {
  constexpr int64_t kLength = 16 * kChunkFloats;
  constexpr int kNodes = 16;
  constexpr int kPods = 32;
  MemoryNetwork network;
  std::deque<MemoryExecutor> executors =
      StartExecutors(network, {.shares = std::vector(kNodes * kPods, 1),
                               .node_sizes = std::vector(kNodes, kPods),
                               .segments = Whole(kLength)});
  CountHops(network, executors, std::vector(executors.size(), Floats(kLength)));
  std::vector<int64_t> sent(kNodes);
  for (const auto& [ends, wire] : network.wires) {
    if (ends.first / kPods != ends.second / kPods) sent[ends.first / kPods] += wire.floats_carried;
  }
  EXPECT_THAT(sent, testing::Each(sent.front()));
}

TEST(AllReduce, GivesAllExecutorsTheSameNan) {
  const std::vector<Floats> inputs = {Floats(100, std::bit_cast<float>(0xFFC00000)),
                                      Floats(100, std::bit_cast<float>(0x7FC00001))};
  MemoryNetwork network;
  std::deque<MemoryExecutor> executors =
      StartExecutors(network, {.shares = {1, 1}, .segments = Whole(100)});
  CountHops(network, executors, inputs);
  EXPECT_TRUE(std::isnan(executors[0].arrays[0][0]));
  EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span(executors[0].arrays[0])),
                                 std::as_bytes(std::span(executors[1].arrays[0]))));
}

TEST(AllReduce, ChoosesTheRingWhereEachReplicasShareIsLarge) {
  EXPECT_EQ(ChooseOrder(Whole(1 << 20), 4), SumOrder::kRing);
  EXPECT_EQ(ChooseOrder(Whole(1 << 20), 5), SumOrder::kTree);
  EXPECT_EQ(ChooseOrder(Segments{{.range = {.end = 1 << 20}, .bf16 = true}}, 4), SumOrder::kTree);
}

using Rows = std::vector<std::pair<uint64_t, Floats>>;  // Keys and values.

// Two tables of that many rows, with rows of 3 and of 50 values.
RowListShape TwoTables(int64_t rows) {
  return {.tables = {{.rows = rows, .dim = 3}, {.first_row = rows, .rows = rows, .dim = 50}},
          .most_rows = 2 * rows,
          .most_floats = 1 + rows * (2 * kRowKeyFloats + 53)};
}

Rows RandomRows(const RowListShape& shape, int percent, std::mt19937& random) {
  Rows rows;
  for (uint64_t table = 0; table < shape.tables.size(); ++table) {
    for (int64_t row = 0; row < shape.tables[table].rows; ++row) {
      if (Below(100, random) >= percent) continue;
      rows.emplace_back(table << kRowBits | row,
                        RandomArrays(1, shape.tables[table].dim, random).front());
    }
  }
  std::ranges::shuffle(rows, random);
  return rows;
}

Rows SumByHalves(std::span<const Rows> replicas) {
  if (replicas.size() == 1) return replicas.front();
  Rows sum = SumByHalves(replicas.first((replicas.size() + 1) / 2));
  for (const auto& [key, values] : SumByHalves(replicas.last(replicas.size() / 2))) {
    const auto twin = std::ranges::find(sum, key, &Rows::value_type::first);
    if (twin == sum.end()) {
      sum.emplace_back(key, values);
    } else {
      std::ranges::transform(twin->second, values, twin->second.begin(), std::plus());
    }
  }
  return sum;
}

void WriteRows(const std::vector<Rows>& replicas, MemoryExecutor& executor) {
  const Range hosted = executor.placement.hosted();
  for (int64_t replica = hosted.begin; replica < hosted.end; ++replica) {
    float* list = executor.rows->Room({replica, replica + 1}).data();
    float* end = list + 1;
    for (const auto& [key, values] : replicas[replica]) {
      std::memcpy(end, &key, sizeof key);
      end = std::ranges::copy(values, end + kRowKeyFloats).out;
    }
    *list = std::bit_cast<float>(static_cast<uint32_t>(end - list - 1));
  }
}

Rows ReadRows(const RowSum& sum, const RowListShape& shape) {
  Rows rows;
  for (const uint32_t offset : sum.offsets()) {
    const float* row = sum.lists() + offset;
    rows.emplace_back(KeyOfRow(row), Floats(row + kRowKeyFloats, row + shape.FloatsIn(row)));
  }
  return rows;
}

TEST(AllReduce, MergesRowsInOneOrderUnderAnyPlacementAndSchedule) {
  for (int seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937 random(seed);
    const int replicas = 1 + Below(seed % 4 == 0 ? 24 : 7, random);
    MemoryJob job = RandomlyPlaced(replicas, random);
    job.segments = Whole(10);
    job.order = random() % 2 == 0 ? SumOrder::kRing : SumOrder::kTree;
    job.rows = TwoTables(1 + Below(200, random));
    MemoryNetwork network = {.capacity = 1U + Below(3, random)};
    std::deque<MemoryExecutor> executors = StartExecutors(network, job);
    const std::vector dense(replicas, Floats(10));

    for (int round = 0; round < 2; ++round) {
      std::vector<Rows> rows(replicas);
      for (Rows& own : rows) own = RandomRows(job.rows, 25 * Below(5, random), random);
      for (MemoryExecutor& executor : executors) WriteRows(rows, executor);
      const auto is_done = [](MemoryExecutor& executor) { return executor.all_reduce.done(); };
      for (int turn = 0; !std::ranges::all_of(executors, is_done); ++turn) {
        ASSERT_LT(turn, 100'000) << "deadlock";
        executors[Below(std::ssize(executors), random)].Offer(dense);
      }
      const Rows sum = SumByHalves(rows);
      for (MemoryExecutor& executor : executors) {
        ASSERT_TRUE(executor.all_reduce.Finish().ok());
        ASSERT_TRUE(ReadRows(*executor.rows, job.rows) == sum);
      }
    }
  }
}

TEST(AllReduce, ReceivesRowsThatAllReplicasTouchOnlyThriceInEachLevel) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const MemoryJob job = {.shares = std::vector(64, 1), .segments = Whole(1), .rows = TwoTables(10)};
  MemoryNetwork network;
  std::deque<MemoryExecutor> executors = StartExecutors(network, job);
  const std::vector rows(64, RandomRows(job.rows, 100, random));
  for (MemoryExecutor& executor : executors) WriteRows(rows, executor);
  EXPECT_EQ(CountHops(network, executors, std::vector(64, Floats(1))), 3);
  for (const MemoryExecutor& executor : executors) {
    EXPECT_EQ(executor.links.floats_received(), 9 * (job.rows.most_floats + 1));
  }
}

TEST(RowSum, TakesADamagedListOnlyIfAllItsRowsAreInItsTablesAndItsRoom) {
  const MemoryJob job = {.shares = {1}, .segments = Whole(1), .rows = TwoTables(4)};
  MemoryNetwork network;
  MemoryExecutor executor(network, job, 0);
  RowSum& sum = *executor.rows;
  int refused = 0;
  for (int seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    WriteRows({RandomRows(job.rows, 50, random)}, executor);
    const std::span<std::byte> bytes = std::as_writable_bytes(sum.Room({0, 1}));
    bytes[Below(seed % 2 == 0 ? 12 : std::ssize(bytes), random)] ^= std::byte{1} << random() % 8;
    if (!sum.Take({0, 1})) {
      ++refused;
      continue;
    }
    for (const uint32_t offset : sum.offsets()) {
      const float* row = sum.lists() + offset;
      ASSERT_LT(TableOfRow(row), 2);
      ASSERT_LT(job.rows.NumberOf(row), 8);
      ASSERT_LE(offset + job.rows.FloatsIn(row), job.rows.most_floats);
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(AllReduce, ExchangesOnlyItsSegments) {
  Floats a = {1, 2, 3, 4, 5};
  Floats b = {10, 20, 30, 40, 50};
  const Segments segments = {{.range = {0, 1}}, {.range = {1, 1}}, {.range = {3, 4}, .source = 1}};
  ASSERT_TRUE(AllReduce({.placement = {.replicas = 2}}, {a, b}, segments).Finish().ok());
  EXPECT_EQ(a, (Floats{11, 2, 3, 40, 5}));
}

TEST(AllReduce, CutsItsShareIntoBatchesInALongRing) {
  constexpr int64_t kLength = 64 * kChunkFloats;
  MemoryNetwork network;
  MemoryExecutor(
      network, {.shares = std::vector(8, 1), .segments = Whole(kLength), .order = SumOrder::kRing},
      0)
      .Offer({Floats(kLength)});
  EXPECT_THAT((network.wires[{0, 1}].flushed_at), testing::ElementsAre(8192, 16384, 24576, 32768));
}

TEST(AllReduce, SendsHalfTheBytesInBf16) {
  MemoryNetwork network;
  MemoryExecutor executor(
      network, {.shares = {1, 1}, .segments = {{.range = {.end = 101}, .bf16 = true}}}, 0);
  executor.Offer({Floats(101, 1)});
  EXPECT_EQ(executor.links.floats_sent(), 51);
}

TEST(Bf16, RoundsToTheNearestAndTiesToEven) {
  EXPECT_EQ(RoundToBf16(257), 256);
  EXPECT_EQ(RoundToBf16(257.01F), 258);
  EXPECT_EQ(RoundToBf16(-259), -260);
  EXPECT_EQ(RoundToBf16(std::numeric_limits<float>::max()), INFINITY);
  EXPECT_TRUE(std::isnan(RoundToBf16(std::bit_cast<float>(0x7F800001))));
  EXPECT_TRUE(std::isnan(RoundToBf16(std::bit_cast<float>(0xFFFFFFFF))));
}

TEST(AllReduce, GivesUpOnASilentGroup) {
  MemoryNetwork network;
  MemoryExecutor executor(network, {.shares = {1, 1}, .segments = Whole(10)}, 0);
  EXPECT_TRUE(absl::IsUnavailable(executor.all_reduce.Finish()));
}

TEST(AllReduce, RefusesAFrameThatFitsNoStep) {
  const auto finish_after = [](Frame::Header header) {
    MemoryNetwork network;
    network.wires[{1, 0}].parcels = {{header, Floats(header.floats)}};
    return MemoryExecutor(network, {.shares = {1, 1}, .segments = Whole(10)}, 0)
        .all_reduce.Finish();
  };
  EXPECT_TRUE(finish_after({.subtree = 1, .floats = 10}).ok());
  EXPECT_TRUE(absl::IsInternal(finish_after({.round = 1, .subtree = 1, .floats = 10})));
  EXPECT_TRUE(absl::IsInternal(finish_after({.chunk = 1, .subtree = 1, .floats = 10})));
  EXPECT_TRUE(absl::IsInternal(finish_after({.subtree = 0, .floats = 10})));
  EXPECT_TRUE(absl::IsInternal(finish_after({.subtree = 1, .floats = 11})));
}

}  // namespace
}  // namespace podring
