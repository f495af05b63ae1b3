#include "executor/collective/grpc/port.h"

#include <gtest/gtest.h>

#include <future>
#include <random>
#include <thread>

#include "common/rpc/credentials.h"
#include "executor/collective/all_reduce.h"
#include "executor/collective/shared_memory_port.h"
#include "tests/data/status_matchers.h"
#include "tests/executor/canonical_sum.h"

namespace podring {
namespace {

using Ports = std::vector<std::unique_ptr<Port>>;

std::unique_ptr<Port> NewSharedMemoryPort(int64_t generation) {
  return OpenSharedMemoryPort(generation).value();
}

std::unique_ptr<Port> NewGrpcPort(int64_t generation) {
  static const std::string credentials = NewJobCredentials().value();
  return OpenGrpcPort({.host = "127.0.0.1",
                       .credentials = credentials,
                       .generation = generation,
                       .timeout = absl::Minutes(1)})
      .value();
}

class RealPort : public testing::TestWithParam<std::unique_ptr<Port> (*)(int64_t)> {
 protected:
  static Ports Open(int size) {
    Ports ports(size);
    for (auto& port : ports) port = GetParam()(/*generation=*/2);
    return ports;
  }

  static void Connect(const Ports& ports, int rank) {
    const Topology topology(rank, static_cast<int>(ports.size()));
    std::vector<Port::Peer> peers;
    for (const int peer : topology.peers()) peers.push_back({peer, ports[peer]->address()});
    EXPECT_THAT(ports[rank]->Connect(rank, peers, /*spin=*/rank == 0), IsOk());
  }

  static Ports Connected(int size) {
    Ports ports = Open(size);
    for (int rank = 0; rank < size; ++rank) Connect(ports, rank);
    return ports;
  }

  static void CheckSum(const Ports& ports, int replicas, int64_t length, SumOrder order) {
    std::mt19937 random(length);
    std::vector<Floats> arrays = RandomArrays(replicas, length, random);
    const Floats expected = CanonicalSum(arrays, Whole(length), order);
    std::vector<std::jthread> executors;
    executors.reserve(ports.size());
    for (int rank = 0; rank < std::ssize(ports); ++rank) {
      executors.emplace_back([&, rank] {
        const Placement placement = {rank, static_cast<int>(ports.size()), replicas};
        const Range hosted = placement.hosted();
        AllReduce sum({.placement = placement, .links = ports[rank].get()},
                      {arrays.begin() + hosted.begin, arrays.begin() + hosted.end}, Whole(length),
                      {.order = order});
        sum.Offer(length / 2);
        EXPECT_EQ(sum.Finish(), absl::OkStatus());
        EXPECT_TRUE(arrays[hosted.begin] == expected) << "rank " << rank;
      });
    }
  }
};

TEST_P(RealPort, CarriesAnyLengthInEitherOrder) {
  for (const int size : {2, 3, 5, 11}) {
    const Ports ports = Connected(size);
    for (const int64_t length : {1, 4095, 4096, 4097, 100'001}) {
      CheckSum(ports, 11, length, SumOrder::kTree);
      CheckSum(ports, 11, length, SumOrder::kRing);
    }
  }
}

TEST_P(RealPort, Carries64MiB) { CheckSum(Connected(2), 2, 16 << 20, SumOrder::kRing); }

TEST_P(RealPort, StopsWaitingOnceTheGroupIsDissolved) {
  const Ports ports = Connected(2);
  Floats array(10);
  int polls = 0;
  const ProcessGroup group = {
      .placement = {0, 2, 2}, .links = ports[0].get(), .dissolved = [&] { return ++polls > 3; }};
  EXPECT_TRUE(absl::IsCancelled(AllReduce(group, {array}, Whole(10)).Finish()));
}

TEST_P(RealPort, FencesOutAnEarlierGeneration) {
  const Ports ports = Open(2);
  const std::array interest = {Links::Interest{.frame = true}};
  auto sleeper = std::async(std::launch::async, [&, target = ports[1]->address()] {
    const std::unique_ptr<Port> stale = GetParam()(/*generation=*/1);
    absl::Status status = stale->Connect(0, {{{1, target}}}, /*spin=*/false);
    const Floats poison(10, NAN);
    while (status.ok() || absl::IsDeadlineExceeded(status)) {
      stale->TrySend(0, {.header = {.floats = 10}, .values = poison.data()});
      stale->Flush();
      status = stale->Wait(interest, kPollPeriod);
    }
    return status;
  });
  // The true peer calls only once the other has been turned away.
  Connect(ports, 1);
  while (sleeper.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    ports[1]->Wait(interest, kPollPeriod).IgnoreError();
  }
  EXPECT_EQ(FailedPeer(sleeper.get()), 1);
  Connect(ports, 0);
  CheckSum(ports, 2, 10, SumOrder::kTree);
}

INSTANTIATE_TEST_SUITE_P(, RealPort, testing::Values(NewSharedMemoryPort, NewGrpcPort),
                         [](const auto& info) { return info.index == 0 ? "Shared" : "Grpc"; });

}  // namespace
}  // namespace podring
