// The coordinator and its server, against scripted executors on loopback connections.

#include "driver/coordinator.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <openssl/crypto.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <latch>
#include <thread>

#include "common/credentials.h"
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
    stream_ = proto::Driver::NewStub(Dial(invitation.driver_address, invitation.credentials))
                  ->Attach(&call_);
  }

  int id() const { return id_; }

  void Hello(const std::string& version = PODRING_VERSION, proto::Isa isa = proto::AVX2,
             const std::string& host = "host") {
    proto::Report report;
    report.mutable_hello()->set_executor_id(id_);
    report.mutable_hello()->set_version(version);
    report.mutable_hello()->set_best_isa(isa);
    report.mutable_hello()->mutable_peer()->set_host_id(host);
    report.mutable_hello()->mutable_peer()->set_ring_address("ring-" + std::to_string(id_));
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
  Cluster::Endpoint endpoint_;
  absl::Duration exit_latency_ = absl::Seconds(2);
  std::function<absl::Status(int)> explain_absence_ = [](int) { return absl::OkStatus(); };
  std::unique_ptr<Coordinator> coordinator_;

 private:
  class FakeCluster final : public Cluster {
   public:
    FakeCluster(CoordinatorTest& test, Script script) : test_(test), script_(std::move(script)) {}

    absl::StatusOr<Endpoint> Prepare() override { return test_.endpoint_; }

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

    absl::Status ExplainAbsence(int executor) override { return test_.explain_absence_(executor); }
    std::string Describe(int executor) const override { return "pod " + std::to_string(executor); }
    absl::Status Annotate(int executor, absl::Status fault) const override {
      return {fault.code(), std::string(fault.message()) + " in " + Describe(executor)};
    }
    absl::Duration exit_latency() const override { return test_.exit_latency_; }
    void Stop() override { threads_.clear(); }

   private:
    CoordinatorTest& test_;
    Script script_;
    std::vector<std::jthread> threads_;
  };
};

TEST_F(CoordinatorTest, RefusesStrangersAndCarriesOn) {
  const auto knock = [&](int id, const std::string& credentials) {
    Fake stranger(id, {.driver_address = invitation_.driver_address, .credentials = credentials});
    stranger.Hello();
    return stranger.AwaitEnd();
  };
  ASSERT_THAT(Start(1,
                    [&](Fake& fake) {
                      EXPECT_EQ(knock(0, NewJobCredentials().value()), grpc::UNAVAILABLE);
                      fake.StartWork();
                      for (const int id : {-1, 0, 1}) {
                        EXPECT_EQ(knock(id, invitation_.credentials), grpc::FAILED_PRECONDITION)
                            << id;
                      }
                      fake.Fitted(1, 0);
                    }),
              IsOk());
  EXPECT_THAT(Fit(), IsOk());
}

TEST_F(CoordinatorTest, ListensWhereTheClusterSays) {
  endpoint_ = {.listen_host = "::1", .public_host = "::1"};
  const auto join = [](Fake& fake) {
    fake.Hello();
    fake.Join();
  };
  ASSERT_THAT(Start(1, join), IsOk());
  const std::string address = invitation_.driver_address;
  ASSERT_THAT(address, testing::StartsWith("[::1]:"));

  endpoint_.port = std::stoi(address.substr(address.rfind(':') + 1));
  EXPECT_THAT(Start(1, join), FailsWith(StatusCode::kInvalidArgument, address, "--driver-port"));
  coordinator_.reset();
  EXPECT_THAT(Start(1, join), IsOk());
  EXPECT_EQ(invitation_.driver_address, address);
}

TEST_F(CoordinatorTest, RefusesAnEndpointThatCannotBe) {
  for (const char* host : {"192.0.2.1", ""}) {
    endpoint_ = {.listen_host = host};
    EXPECT_THAT(Start(1, [](Fake&) {}),
                FailsWith(StatusCode::kInvalidArgument, host, "--driver-host"));
  }
  endpoint_ = {.port = 70'000};
  EXPECT_THAT(Start(1, [](Fake&) {}),
              FailsWith(StatusCode::kInvalidArgument, "70000", "--driver-port"));
}

TEST_F(CoordinatorTest, NamesBothVersionsIfTheyDiffer) {
  const auto outdated = [&](Fake& fake) {
    Fake old(fake.id(), invitation_);
    old.Hello("0.0.0");
    EXPECT_EQ(old.AwaitEnd(), grpc::FAILED_PRECONDITION);
    report_exit_(fake.id(), absl::UnavailableError("exited with status 1"));
    fake.Disconnect();
  };
  EXPECT_THAT(Start(1, outdated),
              FailsWith(StatusCode::kFailedPrecondition, "0.0.0", PODRING_VERSION));
}

TEST_F(CoordinatorTest, WaitsForAnAbsentExecutorWhileTheClusterExcusesIt) {
  std::atomic<int> questions = 0;
  explain_absence_ = [&](int executor) {
    EXPECT_EQ(executor, 1);
    ++questions;
    questions.notify_all();
    return absl::OkStatus();
  };
  const auto queued = [&](Fake& fake) {
    if (fake.id() == 1) {
      questions.wait(0);
      questions.wait(1);
    }
    fake.Hello();
    fake.Join();
  };
  EXPECT_THAT(Start(2, queued, absl::Seconds(1)), IsOk());
  EXPECT_EQ(questions, 2);
}

TEST_F(CoordinatorTest, FailsWithTheClustersReasonForAnAbsence) {
  explain_absence_ = [](int) { return absl::ResourceExhaustedError("no node has room"); };
  EXPECT_THAT(Start(
                  1, [](Fake& fake) { fake.Disconnect(); }, absl::Milliseconds(50)),
              FailsWith(StatusCode::kResourceExhausted, "no node has room", ""));
}

TEST_F(CoordinatorTest, NamesTheAddressesOfARingThatDoesNotForm) {
  const auto blocked = [](Fake& fake) {
    fake.Hello(PODRING_VERSION, proto::AVX2, /*host=*/"");
    if (fake.id() != 1) fake.Join();
  };
  const absl::Status status = Start(3, blocked, absl::Seconds(1));
  EXPECT_THAT(status, FailsWith(StatusCode::kDeadlineExceeded, "pod 1", "NetworkPolicy"));
  EXPECT_THAT(std::string(status.message()), testing::ContainsRegex("ring-1.*ring-0.*ring-2"));
}

TEST_F(CoordinatorTest, RunsTheLargestRing) {
  constexpr int kExecutors = 256;
  const auto work = [](Fake& fake) {
    fake.StartWork();
    fake.Fitted(1, 0);
  };
  ASSERT_THAT(Start(kExecutors, work), IsOk());
  EXPECT_EQ(Fit().value().samples(), kExecutors);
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
  EXPECT_THAT(Fit(), FailsWith(StatusCode::kDataLoss, "pod 0 and pod 2", ""));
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
  EXPECT_THAT(coordinator_->LoadData({}, {}),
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
              FailsWith(StatusCode::kResourceExhausted, "pod 1 failed: no memory", ""));
}

TEST_F(RootCauseTest, IsAnExit) {
  const auto die = [&](Fake& fake) {
    fake.Disconnect();
    report_exit_(fake.id(), absl::ResourceExhaustedError("pod 1 was killed"));
  };
  EXPECT_THAT(FailWith(die), FailsWith(StatusCode::kResourceExhausted, "pod 1 was killed", ""));
}

TEST_F(RootCauseTest, IsAnExitThatIsSlowToBeKnown) {
  exit_latency_ = absl::Minutes(1);
  const auto die = [&](Fake& fake) {
    fake.Disconnect();
    std::this_thread::sleep_for(6500ms);  // Longer than any wait that is not the cluster's.
    report_exit_(fake.id(), absl::ResourceExhaustedError("OOMKilled"));
  };
  EXPECT_THAT(FailWith(die), FailsWith(StatusCode::kResourceExhausted, "OOMKilled", ""));
}

TEST_F(RootCauseTest, IsAFaultOfTheJobAsTheClusterAnnotatesIt) {
  EXPECT_THAT(FailWith([](Fake& fake) { fake.Fail(StatusCode::kNotFound, "no data"); }),
              FailsWith(StatusCode::kNotFound, "no data in pod 1", ""));
}

TEST_F(RootCauseTest, IsALostConnection) {
  exit_latency_ = absl::Milliseconds(50);
  EXPECT_THAT(FailWith([](Fake& fake) { fake.Disconnect(); }),
              FailsWith(StatusCode::kUnavailable, "pod 1 stopped responding", ""));
}

TEST_F(RootCauseTest, IsTheSymptomIfNothingFollows) {
  EXPECT_THAT(FailWith([](Fake&) {}),
              FailsWith(StatusCode::kUnavailable, "pod 0 failed: lost a neighbour", ""));
}

TEST(ExitDeathTest, OpenSslStaysUsableForGrpcsThreads) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, which has not used OpenSSL.
  const auto use_and_exit = [] {
    // Registered first, so it runs after any handler of OpenSSL's.
    std::atexit([] { std::_Exit(OPENSSL_init_crypto(0, nullptr) == 1 ? 0 : 1); });
    std::exit(NewJobCredentials().ok() ? 0 : 2);
  };
  EXPECT_EXIT(use_and_exit(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace podring
