#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <future>
#include <random>
#include <thread>

#include "common/bf16.h"
#include "common/rpc/credentials.h"
#include "executor/collective/all_reduce.h"
#include "executor/collective/grpc/link.h"
#include "executor/collective/shared_memory_link.h"
#include "tests/data/status_matchers.h"

namespace podring {
namespace {

using Floats = std::vector<float>;
using Segments = std::vector<Segment>;
using Links = std::vector<std::unique_ptr<Port>>;

// Of many magnitudes, so that any other order of summing changes bits.
std::vector<Floats> RandomArrays(int replicas, int64_t length, std::mt19937& random) {
  std::vector<Floats> arrays(replicas, Floats(length));
  for (Floats& array : arrays) {
    for (float& x : array) {
      const auto bits = static_cast<int32_t>(random());
      x = std::ldexp(static_cast<float>(bits), (bits & 7) - 31);
    }
  }
  return arrays;
}

// The order that docs/architecture.md promises.
Floats CanonicalSum(const std::vector<Floats>& arrays, const Segments& segments) {
  Floats sum(arrays.front().size());
  int64_t chunks = 0;
  for (const auto& [range, source, bf16, counted] : segments) {
    const auto round = [&](float x) { return bf16 ? RoundToBf16(x) : x; };
    for (int64_t i = range.begin; i < range.end; ++i) {
      const size_t first = (chunks + (i - range.begin) / kChunkFloats) % arrays.size();
      sum[i] = round(arrays[source.value_or(first)][i]);
      for (size_t k = 1; k < arrays.size() && !source; ++k) {
        sum[i] = round(sum[i] + round(arrays[(first + k) % arrays.size()][i]));
      }
    }
    chunks += CeilDiv(range.size(), kChunkFloats);
  }
  return sum;
}

std::vector<std::span<float>> HostedArrays(std::vector<Floats>& arrays, const Placement& place) {
  return {arrays.begin() + place.hosted().begin, arrays.begin() + place.hosted().end};
}

Segments Whole(int64_t length) { return {{.range = {.end = length}}}; }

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

// A queue between two executors that take turns on one thread.
struct Wire {
  size_t capacity = 1;
  std::deque<std::pair<Frame::Header, Floats>> frames;
  int64_t floats_carried = 0;
  std::vector<int64_t> flushed_at;
};

class SimulatedLink final : public Link {
 public:
  SimulatedLink(Wire& in, Wire& out) : in_(in), out_(out) {}

  bool TrySend(const Frame& frame) override {
    if (out_.frames.size() == out_.capacity) return false;
    out_.frames.emplace_back(frame.header,
                             Floats(frame.values, frame.values + frame.header.floats));
    out_.floats_carried += frame.header.floats;
    return true;
  }
  std::optional<Frame> Peek() override {
    if (in_.frames.empty()) return std::nullopt;
    return Frame{.header = in_.frames.front().first, .values = in_.frames.front().second.data()};
  }
  void Pop() override { in_.frames.pop_front(); }
  bool Flush() override {
    out_.flushed_at.push_back(out_.floats_carried);
    return true;
  }
  absl::Status Wait(Interest /*interest*/, absl::Duration /*timeout*/) override {
    return absl::DeadlineExceededError("");
  }

 private:
  Wire& in_;
  Wire& out_;
};

// An executor whose arrays hold rubbish beyond what it has offered, as they do during backward.
struct SimulatedExecutor {
  SimulatedExecutor(const Placement& placement, const Segments& segments, Wire& in, Wire& out)
      : hosted(placement.hosted()),
        arrays(hosted.size(), Floats(segments.back().range.end, NAN)),
        link(in, out),
        ring({.placement = placement, .link = &link}, {arrays.begin(), arrays.end()}, segments) {}

  void Offer(const std::vector<Floats>& inputs, int64_t floats) {
    for (int64_t r = 0; r < hosted.size(); ++r) {
      std::copy(inputs[hosted.begin + r].begin() + offered,
                inputs[hosted.begin + r].begin() + floats, arrays[r].begin() + offered);
    }
    ring.Offer(offered = floats);
  }

  Range hosted;
  std::vector<Floats> arrays;
  SimulatedLink link;
  AllReduce ring;
  size_t round = 0;
  int64_t offered = 0;
};

TEST(AllReduce, GivesTheCanonicalSumUnderAnyPlacementAndSchedule) {
  for (int seed = 0; seed < 240; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int64_t bound) { return static_cast<int>(random() % bound); };
    const bool swapping = seed % 5 == 0;
    const int replicas = swapping ? 2 : 1 + below(7);
    const int executors = swapping ? 2 : 1 + below(replicas);
    const int64_t length = seed % 4 == 0 ? kChunkFloats * (1 + below(3)) : 1 + below(40'000);
    const Segments segments =
        seed % 3 == 0 ? Whole(length) : RandomSegments(replicas, length, random);
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const std::vector rounds = {RandomArrays(replicas, length, random),
                                RandomArrays(replicas, length, random)};

    std::vector<Wire> wires(executors, {.capacity = 1U + below(4)});
    std::vector<int> shares(executors, 1);
    for (int more = executors; more < replicas; ++more) ++shares[below(executors)];
    std::deque<SimulatedExecutor> ring;
    for (int rank = 0; rank < executors; ++rank) {
      ring.emplace_back(Placement::OfShares(rank, shares), segments, wires[rank],
                        wires[(rank + 1) % executors]);
    }
    for (int turn = 0, running = executors; running > 0; ++turn) {
      ASSERT_LT(turn, 100'000) << "deadlock";
      SimulatedExecutor& executor = ring[below(executors)];
      if (executor.round == rounds.size()) continue;
      executor.Offer(rounds[executor.round], std::min(length, executor.offered + below(9000)));
      if (!executor.ring.done()) continue;

      ASSERT_TRUE(executor.ring.Finish().ok());
      ASSERT_TRUE(executor.arrays.front() == CanonicalSum(rounds[executor.round], segments));
      for (Floats& array : executor.arrays) std::ranges::fill(array, NAN);
      executor.offered = 0;
      running -= ++executor.round == rounds.size() ? 1 : 0;
    }

    int64_t carried = 0;
    for (const Wire& wire : wires) carried += wire.floats_carried;
    // No more than any ring needs, and one hop more where a fold comes back to finish.
    const int hops = 2 * (executors - 1) + (replicas > executors ? 1 : 0);
    EXPECT_LE(carried, hops * length * std::ssize(rounds));
  }
}

TEST(AllReduce, CarriesOnlyTheUsedPartOfACountedSegment) {
  constexpr int64_t kRoom = 4 * kChunkFloats;
  for (int seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const int executors = 2 + seed % 4;
    std::vector<Floats> inputs = RandomArrays(executors, executors * kRoom, random);
    Segments segments;
    std::vector<Range> used;
    for (int rank = 0; rank < executors; ++rank) {
      const std::array<uint32_t, 4> counts = {0, kChunkFloats - 1, kRoom - 1,
                                              static_cast<uint32_t>(random() % kRoom)};
      const uint32_t count = counts[random() % counts.size()];
      const int64_t begin = rank * kRoom;
      inputs[rank][begin] = std::bit_cast<float>(count);
      segments.push_back({.range = {begin, begin + kRoom}, .source = rank, .counted = true});
      used.push_back({begin, begin + 1 + count});
    }
    std::vector<Wire> wires(executors, {.capacity = 1 + random() % 3});
    std::deque<SimulatedExecutor> ring;
    for (int rank = 0; rank < executors; ++rank) {
      ring.emplace_back(Placement{rank, executors, executors}, segments, wires[rank],
                        wires[(rank + 1) % executors]);
    }
    const auto is_done = [](SimulatedExecutor& executor) { return executor.ring.done(); };
    for (int turn = 0; !std::ranges::all_of(ring, is_done); ++turn) {
      ASSERT_LT(turn, 100'000) << "deadlock with seed " << seed;
      ring[random() % executors].Offer(inputs, executors * kRoom);
    }

    int64_t spare = 0;
    for (int rank = 0; rank < executors; ++rank) {
      for (const SimulatedExecutor& executor : ring) {
        ASSERT_TRUE(std::ranges::equal(
            std::span(executor.arrays[0]).subspan(used[rank].begin, used[rank].size()),
            std::span(inputs[rank]).subspan(used[rank].begin, used[rank].size())));
      }
      spare += wires[rank].floats_carried - (executors - 1) * used[rank].size();
    }
    EXPECT_LE(spare, 2 * executors * executors) << "seed " << seed;
  }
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
  Wire in;
  Wire out = {.capacity = 64};
  SimulatedExecutor executor({0, 8, 8}, Whole(kLength), in, out);
  executor.Offer({Floats(kLength)}, kLength);
  EXPECT_THAT(out.flushed_at, testing::ElementsAre(8192, 16384, 24576, 32768));
}

TEST(AllReduce, SendsHalfTheBytesInBf16) {
  Wire in;
  Wire out;
  SimulatedExecutor executor({0, 2, 2}, {{.range = {.end = 101}, .bf16 = true}}, in, out);
  executor.Offer({Floats(101, 1)}, 101);
  EXPECT_EQ(out.floats_carried, 51);
}

TEST(Bf16, RoundsToTheNearestAndTiesToEven) {
  EXPECT_EQ(RoundToBf16(257), 256);
  EXPECT_EQ(RoundToBf16(257.01F), 258);
  EXPECT_EQ(RoundToBf16(-259), -260);
  EXPECT_EQ(RoundToBf16(std::numeric_limits<float>::max()), INFINITY);
  EXPECT_TRUE(std::isnan(RoundToBf16(std::bit_cast<float>(0x7F800001))));
  EXPECT_TRUE(std::isnan(RoundToBf16(std::bit_cast<float>(0xFFFFFFFF))));
}

TEST(AllReduce, GivesUpOnASilentRing) {
  Wire in;
  Wire out;
  SimulatedExecutor executor({0, 2, 2}, Whole(10), in, out);
  EXPECT_TRUE(absl::IsUnavailable(executor.ring.Finish()));
}

TEST(AllReduce, RefusesAFrameThatIsNotOfItsArray) {
  for (const Frame::Header header :
       {Frame::Header{.round = 1, .floats = 10}, Frame::Header{.chunk = 1, .floats = 10},
        Frame::Header{.floats = 11}}) {
    Wire in = {.frames = {{header, Floats(header.floats)}}};
    Wire out;
    SimulatedExecutor executor({0, 2, 2}, Whole(10), in, out);
    EXPECT_TRUE(absl::IsInternal(executor.ring.Finish()));
  }
}

std::unique_ptr<Port> SharedMemoryPort(int64_t generation) {
  return SharedMemoryLink::Create(generation).value();
}

std::unique_ptr<Port> GrpcPort(int64_t generation) {
  static const std::string credentials = NewJobCredentials().value();
  return OpenGrpcPort({.host = "127.0.0.1",
                       .credentials = credentials,
                       .generation = generation,
                       .timeout = absl::Minutes(1)})
      .value();
}

Links Close(Links links) {
  const auto size = static_cast<int>(links.size());
  for (int rank = 0; rank < size; ++rank) {
    EXPECT_THAT(links[rank]->Connect(links[(rank + size - 1) % size]->address(),
                                     links[(rank + 1) % size]->address(), /*spin=*/rank == 0),
                IsOk());
  }
  return links;
}

class RealLink : public testing::TestWithParam<std::unique_ptr<Port> (*)(int64_t)> {
 protected:
  static Links Open(int size) {
    Links links(size);
    for (auto& link : links) link = GetParam()(/*generation=*/2);
    return links;
  }

  static void CheckSum(const Links& links, int replicas, int64_t length) {
    std::mt19937 random(length);
    std::vector<Floats> arrays = RandomArrays(replicas, length, random);
    const Floats expected = CanonicalSum(arrays, Whole(length));
    std::vector<std::jthread> executors;
    executors.reserve(links.size());
    for (int rank = 0; rank < std::ssize(links); ++rank) {
      executors.emplace_back([&, rank] {
        const Placement placement = {rank, static_cast<int>(links.size()), replicas};
        AllReduce ring({.placement = placement, .link = links[rank].get()},
                       HostedArrays(arrays, placement), Whole(length));
        ring.Offer(length / 2);
        EXPECT_EQ(ring.Finish(), absl::OkStatus());
        EXPECT_TRUE(arrays[placement.hosted().begin] == expected) << "rank " << rank;
      });
    }
  }
};

TEST_P(RealLink, CarriesAnyLengthRoundAnyRing) {
  for (const int size : {2, 3, 5}) {
    const Links links = Close(Open(size));
    for (const int64_t length : {1, 4095, 4096, 4097, 300'001}) CheckSum(links, 5, length);
  }
}

TEST_P(RealLink, Carries64MiB) { CheckSum(Close(Open(2)), 2, 16 << 20); }

TEST_P(RealLink, StopsWaitingOnceTheRingIsDissolved) {
  const Links links = Close(Open(2));
  Floats array(10);
  int polls = 0;
  const Ring ring = {
      .placement = {0, 2, 2}, .link = links[0].get(), .dissolved = [&] { return ++polls > 3; }};
  EXPECT_TRUE(absl::IsCancelled(AllReduce(ring, {array}, Whole(10)).Finish()));
}

TEST_P(RealLink, FencesOutAnEarlierGeneration) {
  Links links = Open(2);
  const std::string target = links[0]->address();
  auto sleeper = std::async(std::launch::async, [&] {
    const std::unique_ptr<Port> stale = GetParam()(/*generation=*/1);
    absl::Status status = stale->Connect(target, target, /*spin=*/false);
    const Floats poison(10, NAN);
    while (status.ok() || absl::IsDeadlineExceeded(status)) {
      stale->TrySend({.header = {.floats = 10}, .values = poison.data()});
      stale->Flush();
      status = stale->Wait({.frame = true, .room = true}, absl::Milliseconds(5));
    }
    return status;
  });
  // The true predecessor calls only once the other has been turned away.
  ASSERT_THAT(links[0]->Connect(links[1]->address(), links[1]->address(), false), IsOk());
  while (sleeper.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    links[0]->Wait({.frame = true}, absl::Milliseconds(5)).IgnoreError();
  }
  EXPECT_TRUE(absl::IsUnavailable(sleeper.get()));
  ASSERT_THAT(links[1]->Connect(target, target, false), IsOk());
  CheckSum(links, 2, 10);
}

INSTANTIATE_TEST_SUITE_P(, RealLink, testing::Values(SharedMemoryPort, GrpcPort),
                         [](const auto& info) { return info.index == 0 ? "Shared" : "Grpc"; });

}  // namespace
}  // namespace podring
