// The supervisor's policies, one at a time. tests/simulation has them together.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "driver/coordination/balancer.h"
#include "driver/coordination/executor_pool.h"
#include "driver/coordination/link_failures.h"
#include "driver/coordination/rank_order.h"
#include "driver/coordination/slots.h"

namespace podring {
namespace {

using testing::ElementsAre;

constexpr absl::Time kStart = absl::UnixEpoch();

TEST(Slots, BackOffAndGiveUpUnlessWorkGetsDone) {
  Slots slots(1);
  absl::Time now = kStart;
  const auto lose = [&](int executor) {
    now = std::max(now, slots.NextRefill());
    EXPECT_TRUE(slots.Fill(executor, now));
    if (executor == 20) slots.Credit(executor);
    return slots.Vacate(executor, /*crashed=*/false, now);
  };
  for (int executor = 0; executor < 20 + Slots::kMostLosses - 1; ++executor) {
    ASSERT_EQ(lose(executor), std::nullopt);
  }
  EXPECT_FALSE(slots.Fill(99, now + absl::Seconds(1)));
  EXPECT_EQ(lose(99), Slots::kMostLosses);
  EXPECT_EQ(slots.usable(), 0);
  EXPECT_EQ(slots.NextRefill(), absl::InfiniteFuture());
  slots.Resize(1, [](int) { return 0; });
  EXPECT_EQ(slots.usable(), 1);
}

TEST(Slots, ShrinkAtTheExpenseOfTheEmptyAndTheUnready) {
  Slots slots(4);
  for (int executor = 0; executor < 4; ++executor) slots.Fill(executor, kStart);
  slots.Vacate(0, /*crashed=*/false, kStart);
  slots.Resize(2, [](int executor) { return executor == 1 ? 0 : 1; });
  EXPECT_THAT((std::vector{slots.Of(1), slots.Of(2), slots.Of(3)}),
              ElementsAre(std::nullopt, 0, 1));
}

class BalancerTest : public testing::Test {
 protected:
  void Observe(const std::vector<double>& seconds, int times = Balancer::kPersistence) {
    proto::Audit audit;
    for (int executor = 0; executor < std::ssize(seconds); ++executor) {
      audit.add_entries()->set_executor(executor);
      audit.mutable_entries(executor)->set_pass_seconds(seconds[executor]);
    }
    for (int i = 0; i < times; ++i) balancer_.Observe(audit, kStart);
  }

  std::vector<int> Deal(int replicas, absl::Time now = kStart) {
    return balancer_.Deal(replicas, hosts_, now);
  }

  Balancer balancer_;
  std::vector<Balancer::Host> hosts_ = {{0, 99}, {1, 99}, {2, 99}};
};

TEST_F(BalancerTest, MovesReplicasOnlyFromOneThatStaysSlow) {
  Observe({1, 3, 1}, Balancer::kPersistence - 1);
  Observe({1, 1.2, 1}, 1);
  Observe({1, 3, 1}, Balancer::kPersistence - 1);
  EXPECT_THAT(Deal(7), ElementsAre(3, 2, 2));
  EXPECT_FALSE(balancer_.CanImprove(hosts_, Deal(7), kStart));
  Observe({1, 3, 1}, 1);
  EXPECT_TRUE(balancer_.CanImprove(hosts_, std::vector{3, 2, 2}, kStart));
  EXPECT_THAT(Deal(7), ElementsAre(3, 1, 3));
  Observe({1, 1, 1});
  EXPECT_THAT(Deal(7), ElementsAre(3, 2, 2));
}

TEST_F(BalancerTest, LeavesOneOutForAWhileIfTheOthersHaveRoom) {
  Observe({1, 1, 5});
  EXPECT_THAT(Deal(3), ElementsAre(2, 1, 0));
  EXPECT_THAT(Deal(3, kStart + Balancer::kMemory), ElementsAre(1, 1, 1));
  hosts_ = {{0, 1}, {1, 1}, {2, 1}};
  EXPECT_THAT(Deal(3), ElementsAre(1, 1, 1));
}

TEST(RankOrder, GathersEachNodeAtItsFirstExecutorAndMovesNothingElse) {
  // A letter for each executor's node, by id, and a space for an unknown one.
  const auto rank = [](const std::string& nodes, const std::vector<int>& executors) {
    return RankOrder::Of(executors,
                         [&](int id) { return nodes[id] == ' ' ? "" : nodes.substr(id, 1); });
  };
  const auto order = [&](const std::string& nodes, const std::vector<int>& executors) {
    return rank(nodes, executors).executors;
  };
  EXPECT_THAT(rank(" a b a", {0, 1, 2, 3, 4, 5}).node_sizes, ElementsAre(1, 2, 1, 1, 1));
  EXPECT_THAT(order("babcab", {0, 1, 2, 3, 4, 5}), ElementsAre(0, 2, 5, 1, 4, 3));
  EXPECT_THAT(order("babcab", {1, 2, 4, 5}), ElementsAre(1, 4, 2, 5));
  EXPECT_THAT(order("ccaab", {0, 1, 2, 3, 4}), ElementsAre(0, 1, 2, 3, 4));
  EXPECT_THAT(order(" a b a", {0, 1, 2, 3, 4, 5}), ElementsAre(0, 1, 5, 2, 3, 4));
  EXPECT_THAT(order("", {}), ElementsAre());
}

// Executor 0 dies, and after that there is always another event.
struct BusyJob final : ControlChannel, Cluster {
  absl::Time Now() override { return kStart; }
  std::optional<Event> Await(absl::Time /*deadline*/) override {
    return Event{.what = Event::Exited{.cause = absl::UnavailableError("killed")}};
  }
  void Send(int /*executor*/, const OutgoingCommand& /*outgoing*/) override {}
  void Dismiss(int /*executor*/) override {}

  absl::Status Open(const AttachInfo& /*info*/, Listener /*listener*/) override { return {}; }
  void Launch(int executor) override { launched.push_back(executor); }
  void Remove(int /*executor*/) override {}
  void OfferScaling(Bounds /*bounds*/) override {}
  absl::Status ExplainAbsence(int /*executor*/) override { return {}; }
  absl::Duration exit_latency() const override { return {}; }
  void Stop() override {}

  std::vector<int> launched;
};

TEST(ExecutorPool, LaunchesAReplacementThoughEventsNeverCease) {
  BusyJob job;
  proto::ClusterSpec spec;
  spec.set_num_executors(2);
  ExecutorPool pool(job, job, spec, /*startup_timeout=*/absl::Minutes(1));
  for (int event = 0; event < 3; ++event) ASSERT_TRUE(pool.Await(absl::InfiniteFuture()).ok());
  EXPECT_THAT(job.launched, ElementsAre(0, 1, 2));
}

TEST(LinkFailures, BlameTheCommonEndOrTheYoungerButNeverForADeadNeighbour) {
  const auto culprit = [](LinkFailures failures, int dead = -1) {
    const auto verdict = failures.FindCulprit([&](int executor) { return executor != dead; });
    return verdict ? verdict->executor : -1;
  };
  LinkFailures once;
  once.Add(1, 2, /*generation=*/1, "");
  once.Add(2, 1, /*generation=*/1, "");
  EXPECT_EQ(culprit(once), -1);

  LinkFailures twice = once;
  twice.Add(1, 2, /*generation=*/2, "");
  EXPECT_EQ(culprit(twice), 2);
  EXPECT_EQ(culprit(twice, /*dead=*/1), -1);

  LinkFailures both_sides = once;
  both_sides.Add(0, 1, /*generation=*/1, "");
  EXPECT_EQ(culprit(both_sides), 1);
}

}  // namespace
}  // namespace podring
