#include "executor/collective/probe.h"

#include <gtest/gtest.h>

#include <thread>

#include "executor/collective/shared_memory_port.h"
#include "tests/data/status_matchers.h"

namespace podring {
namespace {

// Whatever was sent, each value arrives as 42.
class LyingLinks final : public Links {
 public:
  explicit LyingLinks(Links& links) : links_(links) {}

  bool TrySend(int peer, const Frame& frame) override { return links_.TrySend(peer, frame); }
  std::optional<Frame> Peek(int peer) override {
    std::optional<Frame> frame = links_.Peek(peer);
    if (frame) frame->values = lies_.data();
    return frame;
  }
  void Pop(int peer) override { links_.Pop(peer); }
  bool Flush() override { return links_.Flush(); }
  absl::Status Wait(std::span<const Interest> by_peer, absl::Duration timeout) override {
    return links_.Wait(by_peer, timeout);
  }

 private:
  Links& links_;
  std::vector<float> lies_ = std::vector<float>(kChunkFloats, 42);
};

TEST(Probe, NoticesAWrongSum) {
  const std::array ports = {OpenSharedMemoryPort(1).value(), OpenSharedMemoryPort(1).value()};
  const auto probe = [&](int rank) {
    const std::array peers = {Port::Peer{1 - rank, ports[1 - rank]->address()}};
    ASSERT_THAT(ports[rank]->Connect(rank, peers, /*spin=*/false), IsOk());
    LyingLinks links(*ports[rank]);
    EXPECT_THAT(Probe({}, {.placement = {rank, 2, 2}, .links = &links}),
                FailsWith(absl::StatusCode::kDataLoss, "wrong sum", ""));
  };
  const std::jthread other(probe, 1);
  probe(0);
}

}  // namespace
}  // namespace podring
