// The coordinator and its server, against scripted executors on loopback connections.

#include "driver/coordinator.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <ctime>
#include <functional>
#include <latch>
#include <thread>

#include "common/rpc.h"
#include "proto/control.grpc.pb.h"
#include "tests/data/status_matchers.h"

namespace podring {
namespace {

using ::absl::StatusCode;
using namespace std::chrono_literals;

// An executor's end of the stream.
class Fake {
 public:
  Fake(int id, const Cluster::Invitation& invitation) : id_(id) {
    AttachToken(invitation.token, call_);
    stream_ = proto::Driver::NewStub(Dial(invitation.driver_address))->Attach(&call_);
  }

  int id() const { return id_; }

  void Hello(const std::string& version = PODRING_VERSION, proto::Isa isa = proto::AVX2,
             const std::string& host = "host") {
    proto::Report report;
    report.mutable_hello()->set_executor_id(id_);
    report.mutable_hello()->set_version(version);
    report.mutable_hello()->set_best_isa(isa);
    report.mutable_hello()->mutable_peer()->set_host_id(host);
    Send(report);
  }

  proto::Join Join() {
    const proto::Command command = Receive();
    proto::Report report;
    report.mutable_joined()->set_threads(1);
    Send(report);
    return command.join();
  }

  // Goes as far as receiving the first command after Join.
  void StartWork() {
    Hello();
    Join();
    Receive();
  }

  void Fitted(int64_t samples, uint32_t crc) {
    proto::Report report;
    report.mutable_fitted()->set_samples(samples);
    report.mutable_fitted()->set_state_crc32c(crc);
    Send(report);
  }

  void Fail(StatusCode code, const std::string& message) {
    proto::Report report;
    report.mutable_failure()->set_code(static_cast<int>(code));
    report.mutable_failure()->set_message(message);
    Send(report);
  }

  void Send(const proto::Report& report) { stream_->Write(report); }
  void Disconnect() { call_.TryCancel(); }

  grpc::StatusCode AwaitEnd() {
    for (proto::Command command; stream_->Read(&command);) continue;
    return stream_->Finish().error_code();
  }

 private:
  proto::Command Receive() {
    proto::Command command;
    stream_->Read(&command);
    return command;
  }

  int id_;
  grpc::ClientContext call_;
  std::unique_ptr<grpc::ClientReaderWriter<proto::Report, proto::Command>> stream_;
};

class CoordinatorTest : public ::testing::Test {
 protected:
  using Script = std::function<void(Fake&)>;

  // Runs `script` once for each executor, on a thread of its own.
  absl::Status Start(int executors, Script script, absl::Duration timeout = absl::Minutes(1)) {
    spec_.set_num_executors(executors);
    spec_.set_executor_cores(1);
    auto started = Coordinator::Start(std::make_unique<FakeCluster>(*this, std::move(script)),
                                      spec_, timeout, stop_.get_token());
    if (!started.ok()) return started.status();
    coordinator_ = *std::move(started);
    return absl::OkStatus();
  }

  absl::StatusOr<proto::Fitted> Fit() {
    return coordinator_->Fit({}, [](const proto::Progress&) {});
  }

  proto::ClusterSpec spec_;
  std::stop_source stop_;
  Cluster::Invitation invitation_;
  Cluster::ExitHandler report_exit_;
  std::unique_ptr<Coordinator> coordinator_;

 private:
  class FakeCluster final : public Cluster {
   public:
    FakeCluster(CoordinatorTest& test, Script script) : test_(test), script_(std::move(script)) {}

    absl::Status Launch(const proto::ClusterSpec& spec, const Invitation& invitation,
                        ExitHandler on_exit) override {
      test_.invitation_ = invitation;
      test_.report_exit_ = std::move(on_exit);
      for (int id = 0; id < spec.num_executors(); ++id) {
        threads_.emplace_back([this, id, invitation] {
          Fake fake(id, invitation);
          script_(fake);
          fake.AwaitEnd();
        });
      }
      return absl::OkStatus();
    }

    void Stop() override { threads_.clear(); }

   private:
    CoordinatorTest& test_;
    Script script_;
    std::vector<std::jthread> threads_;
  };
};

TEST_F(CoordinatorTest, RefusesStrangersAndCarriesOn) {
  const auto knock = [&](int id, const std::string& token) {
    Fake stranger(id, {.driver_address = invitation_.driver_address, .token = token});
    stranger.Hello();
    return stranger.AwaitEnd();
  };
  ASSERT_THAT(Start(1,
                    [&](Fake& fake) {
                      EXPECT_EQ(knock(0, "wrong"), grpc::UNAUTHENTICATED);
                      EXPECT_EQ(knock(0, std::string(invitation_.token.size(), '0')),
                                grpc::UNAUTHENTICATED);
                      fake.StartWork();
                      for (const int id : {-1, 0, 1}) {
                        EXPECT_EQ(knock(id, invitation_.token), grpc::FAILED_PRECONDITION) << id;
                      }
                      fake.Fitted(1, 0);
                    }),
              IsOk());
  EXPECT_THAT(Fit(), IsOk());
}

TEST_F(CoordinatorTest, NamesBothVersionsIfTheyDiffer) {
  EXPECT_THAT(Start(2, [](Fake& fake) { fake.Hello(fake.id() == 1 ? "0.0.0" : PODRING_VERSION); }),
              FailsWith(StatusCode::kFailedPrecondition, "0.0.0", PODRING_VERSION));
}

TEST_F(CoordinatorTest, NamesTheExecutorThatMissesTheDeadline) {
  const auto never_joins = [](Fake& fake) { fake.Hello(); };
  EXPECT_THAT(Start(1, never_joins, absl::Milliseconds(50)),
              FailsWith(StatusCode::kDeadlineExceeded, "executor 0", ""));
}

TEST_F(CoordinatorTest, PinsTheLeastInstructionSet) {
  std::array<proto::Join, 3> joins;
  std::latch recorded(3);
  ASSERT_THAT(Start(3,
                    [&](Fake& fake) {
                      fake.Hello(PODRING_VERSION, fake.id() == 1 ? proto::AVX2 : proto::AVX512);
                      joins[fake.id()] = fake.Join();
                      recorded.count_down();
                    }),
              IsOk());
  recorded.wait();
  for (int rank = 0; rank < 3; ++rank) {
    EXPECT_EQ(joins[rank].isa(), proto::AVX2);
    EXPECT_EQ(joins[rank].rank(), rank);
    EXPECT_EQ(joins[rank].peers_size(), 3);
  }
  coordinator_.reset();  // The scripts use this frame.
}

TEST_F(CoordinatorTest, SharesMemoryOnlyOnOneKnownHost) {
  const auto shares = [&](const std::array<std::string, 2>& hosts) {
    const absl::Status started = Start(2, [hosts](Fake& fake) {
      fake.Hello(PODRING_VERSION, proto::AVX2, hosts[fake.id()]);
      fake.Join();
    });
    EXPECT_THAT(started, IsOk());
    return started.ok() && coordinator_->ring().shared_memory;
  };
  EXPECT_TRUE(shares({"a", "a"}));
  EXPECT_FALSE(shares({"a", "b"}));
  EXPECT_FALSE(shares({"", ""}));
  spec_.set_transport(proto::ClusterSpec::GRPC);
  EXPECT_FALSE(shares({"a", "a"}));
}

TEST_F(CoordinatorTest, SumsTheSamplesOfAllExecutors) {
  ASSERT_THAT(Start(3,
                    [](Fake& fake) {
                      fake.StartWork();
                      fake.Fitted(10 + fake.id(), 7);
                    }),
              IsOk());
  const absl::StatusOr<proto::Fitted> fitted = Fit();
  ASSERT_THAT(fitted, IsOk());
  EXPECT_EQ(fitted->samples(), 33);
}

TEST_F(CoordinatorTest, RefusesWeightsThatDiffer) {
  ASSERT_THAT(Start(3,
                    [](Fake& fake) {
                      fake.StartWork();
                      fake.Fitted(1, fake.id() == 2 ? 8 : 7);
                    }),
              IsOk());
  EXPECT_THAT(Fit(), FailsWith(StatusCode::kDataLoss, "executors 0 and 2", ""));
}

TEST_F(CoordinatorTest, RefusesDatasetsThatDiffer) {
  ASSERT_THAT(Start(2,
                    [](Fake& fake) {
                      fake.StartWork();
                      proto::Report report;
                      report.mutable_data_info()->set_train_samples(100 + fake.id());
                      fake.Send(report);
                    }),
              IsOk());
  EXPECT_THAT(coordinator_->LoadData("/data"),
              FailsWith(StatusCode::kInvalidArgument, "different datasets", ""));
}

TEST_F(CoordinatorTest, RefusesAReportOutOfTurn) {
  ASSERT_THAT(Start(1,
                    [](Fake& fake) {
                      fake.StartWork();
                      fake.Hello();
                    }),
              IsOk());
  EXPECT_THAT(Fit(), FailsWith(StatusCode::kInternal, "out of turn", ""));
}

// A driver that spins takes a core from the executors.
TEST_F(CoordinatorTest, SleepsWhileItWaits) {
  const auto slow = [](Fake& fake) {
    fake.StartWork();
    std::this_thread::sleep_for(500ms);
    fake.Fitted(1, 0);
  };
  ASSERT_THAT(Start(1, slow), IsOk());
  const std::clock_t before = std::clock();
  EXPECT_THAT(Fit(), IsOk());
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 10);
}

TEST_F(CoordinatorTest, StopRequestEndsAWait) {
  ASSERT_THAT(Start(1,
                    [&](Fake& fake) {
                      fake.StartWork();
                      stop_.request_stop();
                    }),
              IsOk());
  EXPECT_THAT(Fit(), FailsWith(StatusCode::kCancelled, "cancelled", ""));
}

class RootCauseTest : public CoordinatorTest {
 protected:
  // Executor 0 reports a lost neighbour, and only later does executor 1 do `cause`.
  absl::Status FailWith(const Script& cause) {
    const absl::Status started = Start(2, [cause](Fake& fake) {
      fake.StartWork();
      if (fake.id() == 0) return fake.Fail(StatusCode::kUnavailable, "lost a neighbour");
      std::this_thread::sleep_for(100ms);
      cause(fake);
    });
    return started.ok() ? Fit().status() : started;
  }
};

TEST_F(RootCauseTest, IsAnotherFailure) {
  EXPECT_THAT(FailWith([](Fake& fake) { fake.Fail(StatusCode::kResourceExhausted, "no memory"); }),
              FailsWith(StatusCode::kResourceExhausted, "executor 1 failed: no memory", ""));
}

TEST_F(RootCauseTest, IsAnExit) {
  const auto die = [&](Fake& fake) {
    fake.Disconnect();
    report_exit_(fake.id(), "was killed");
  };
  EXPECT_THAT(FailWith(die), FailsWith(StatusCode::kUnavailable, "executor 1 was killed", ""));
}

TEST_F(RootCauseTest, IsALostConnection) {
  EXPECT_THAT(FailWith([](Fake& fake) { fake.Disconnect(); }),
              FailsWith(StatusCode::kUnavailable, "executor 1 stopped responding", ""));
}

TEST_F(RootCauseTest, IsTheSymptomIfNothingFollows) {
  EXPECT_THAT(FailWith([](Fake&) {}),
              FailsWith(StatusCode::kUnavailable, "executor 0 failed: lost a neighbour", ""));
}

}  // namespace
}  // namespace podring
