// The coordinator and its server, against scripted executors on loopback connections.

#include "driver/coordination/coordinator.h"

#include <absl/status/status_macros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <openssl/crypto.h>
#include <sys/resource.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <ranges>
#include <thread>

#include "common/os/open_files.h"
#include "common/range.h"
#include "common/rpc/credentials.h"
#include "common/rpc/rpc.h"
#include "proto/control.grpc.pb.h"
#include "tests/data/status_matchers.h"

namespace podring {
namespace {

using ::absl::StatusCode;
using namespace std::chrono_literals;

// An executor's end of the stream.
class Fake {
 public:
  Fake(int id, const Cluster::AttachInfo& attach_info) : id_(id) {
    stream_ = proto::Driver::NewStub(
                  Dial(attach_info.driver_address, attach_info.credentials, absl::Minutes(1)))
                  ->Attach(&call_);
  }

  int id() const { return id_; }

  void Hello(const std::string& version = PODRING_VERSION, proto::Isa isa = proto::AVX2) {
    proto::Report report;
    report.mutable_hello()->set_executor_id(id_);
    report.mutable_hello()->set_version(version);
    report.mutable_hello()->set_best_isa(isa);
    Answer(report);
  }

  void Settle(proto::Isa isa = proto::AVX2) {
    Hello(PODRING_VERSION, isa);
    Receive();
    Answer({});
  }

  // Goes as far as receiving the first command after Setup.
  void StartWork() {
    Settle();
    Receive();
  }

  // Answers the command in hand and all later ones, with a sample for each of its replicas.
  void Evaluate() {
    do {
      const Range all = {.end = command_.evaluate().training().replicas()};
      if (all.empty()) return;
      const Range hosted = all.Part(command_.rank(), command_.executors());
      proto::Report report;
      for (int64_t replica = hosted.begin; replica < hosted.end; ++replica) {
        report.mutable_tally()->add_shares()->mutable_totals()->set_samples(replica);
      }
      Answer(report);
    } while (Receive());
  }

  void Fail(StatusCode code, const std::string& message) {
    proto::Report report;
    report.mutable_failure()->set_code(static_cast<int>(code));
    report.mutable_failure()->set_message(message);
    Answer(report);
  }

  bool Receive() { return stream_->Read(&command_); }

  void Answer(proto::Report report) {
    report.set_serial(command_.serial());
    stream_->Write(report);
  }

  void Disconnect() { call_.TryCancel(); }

  grpc::StatusCode AwaitEnd() {
    while (Receive()) continue;
    return stream_->Finish().error_code();
  }

 private:
  int id_;
  proto::Command command_;
  grpc::ClientContext call_;
  std::unique_ptr<grpc::ClientReaderWriter<proto::Report, proto::Command>> stream_;
};

class CoordinatorTest : public ::testing::Test {
 protected:
  using Script = std::function<void(Fake&)>;
  using Fate = Event::Exited::Fate;

  // Runs `script` once for each executor and each replacement, on a thread of its own.
  absl::Status Start(int executors, Script script, absl::Duration timeout = absl::Minutes(1)) {
    spec_.set_num_executors(executors);
    spec_.set_min_executors(std::max(spec_.min_executors(), 1));
    spec_.set_executor_timeout_seconds(60);
    auto started = Coordinator::Start(std::make_unique<FakeCluster>(*this, std::move(script)),
                                      spec_, timeout, stop_.get_token());
    if (!started.ok()) return started.status();
    coordinator_ = *std::move(started);
    return absl::OkStatus();
  }

  // OK if each replica was scored once, in order.
  absl::Status Evaluate(int replicas = 4) {
    proto::Evaluate command;
    command.mutable_training()->set_replicas(replicas);
    ABSL_ASSIGN_OR_RETURN(const proto::Tally scores, coordinator_->Evaluate(command));
    const bool whole =
        std::ranges::equal(scores.shares(), std::views::iota(0, replicas), {},
                           [](const auto& share) { return share.totals().samples(); });
    return whole ? absl::OkStatus() : absl::DataLossError(scores.ShortDebugString());
  }

  static void Work(Fake& fake) {
    fake.StartWork();
    fake.Evaluate();
  }

  void Exit(Fake& fake, const absl::Status& cause, Fate fate) {
    fake.Disconnect();
    listener_({.executor = fake.id(), .what = Event::Exited{.cause = cause, .fate = fate}});
  }

  proto::ClusterSpec spec_;
  std::stop_source stop_;
  Cluster::AttachInfo attach_info_;
  Cluster::Listener listener_;
  Cluster::Endpoint endpoint_;
  Cluster::Bounds offered_;
  int launches_ = 0;
  absl::Duration exit_latency_ = absl::Minutes(1);
  std::function<absl::Status(int)> explain_absence_ = [](int) { return absl::OkStatus(); };
  std::unique_ptr<Coordinator> coordinator_;

 private:
  class FakeCluster final : public Cluster {
   public:
    FakeCluster(CoordinatorTest& test, Script script) : test_(test), script_(std::move(script)) {}

    absl::StatusOr<Endpoint> Prepare() override { return test_.endpoint_; }

    absl::Status Open(const AttachInfo& attach_info, Listener listener) override {
      test_.attach_info_ = attach_info;
      test_.listener_ = std::move(listener);
      return absl::OkStatus();
    }

    void Launch(int executor) override {
      ++test_.launches_;
      threads_.emplace_back([this, executor, attach_info = test_.attach_info_] {
        Fake fake(executor, attach_info);
        script_(fake);
        fake.AwaitEnd();
      });
    }

    void Remove(int /*executor*/) override {}
    void OfferScaling(Bounds bounds) override { test_.offered_ = bounds; }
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
    Fake stranger(id, {.driver_address = attach_info_.driver_address, .credentials = credentials});
    stranger.Hello();
    EXPECT_FALSE(stranger.Receive());
    return stranger.AwaitEnd();
  };
  const auto work = [&](Fake& fake) {
    EXPECT_EQ(knock(0, NewJobCredentials().value()), grpc::UNAVAILABLE);
    fake.StartWork();
    EXPECT_EQ(knock(0, attach_info_.credentials), grpc::FAILED_PRECONDITION);
    for (const int id : {-1, 1}) EXPECT_EQ(knock(id, attach_info_.credentials), grpc::ABORTED);
    fake.Evaluate();
  };
  ASSERT_THAT(Start(1, work), IsOk());
  EXPECT_THAT(Evaluate(), IsOk());
}

TEST_F(CoordinatorTest, ListensWhereTheClusterSays) {
  endpoint_ = {.listen_host = "::1", .public_host = "::1"};
  ASSERT_THAT(Start(1, Work), IsOk());
  const std::string address = attach_info_.driver_address;
  ASSERT_THAT(address, testing::StartsWith("[::1]:"));

  endpoint_.port = std::stoi(address.substr(address.rfind(':') + 1));
  EXPECT_THAT(Start(1, Work), FailsWith(StatusCode::kInvalidArgument, address, "--driver-port"));
  coordinator_.reset();
  EXPECT_THAT(Start(1, Work), IsOk());
  EXPECT_EQ(attach_info_.driver_address, address);
}

TEST_F(CoordinatorTest, RefusesAnEndpointThatCannotBe) {
  for (const char* host : {"192.0.2.1", ""}) {
    endpoint_ = {.listen_host = host};
    EXPECT_THAT(Start(1, Work), FailsWith(StatusCode::kInvalidArgument, host, "--driver-host"));
  }
  endpoint_ = {.port = 70'000};
  EXPECT_THAT(Start(1, Work), FailsWith(StatusCode::kInvalidArgument, "70000", "--driver-port"));
}

TEST_F(CoordinatorTest, NamesBothVersionsIfTheyDiffer) {
  const auto outdated = [&](Fake& fake) {
    Fake old(fake.id(), attach_info_);
    old.Hello("0.0.0");
    EXPECT_EQ(old.AwaitEnd(), grpc::FAILED_PRECONDITION);
    Exit(fake, absl::UnavailableError("exited with status 1"), Fate::kCrashed);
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
    fake.Settle();
  };
  EXPECT_THAT(Start(2, queued, absl::Seconds(1)), IsOk());
  EXPECT_EQ(questions, 2);
}

TEST_F(CoordinatorTest, FailsWithTheClustersReasonForAnAbsence) {
  explain_absence_ = [](int) { return absl::ResourceExhaustedError("no node has room"); };
  EXPECT_THAT(Start(1, &Fake::Disconnect, absl::Milliseconds(50)),
              FailsWith(StatusCode::kResourceExhausted, "no node has room", ""));
}

TEST_F(CoordinatorTest, HoldsTheMostExecutorsDespiteTheUsualLimitOnFilesAndNoMore) {
  rlimit files{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &files), 0);
  files.rlim_cur = 1024;
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &files), 0);
  EXPECT_THAT(CheckOpenFileLimit(1024), FailsWith(StatusCode::kInvalidArgument, "1024", "ulimit"));

  ASSERT_THAT(Start(1024, Work), IsOk());
  EXPECT_THAT(CheckOpenFileLimit(1024), IsOk());
  coordinator_->AllowScalingFor(/*replicas=*/2000);
  EXPECT_THAT(CheckScale(1024, offered_), IsOk());
  EXPECT_THAT(CheckScale(1025, offered_), FailsWith(StatusCode::kInvalidArgument, "1024", "1025"));
  listener_({.what = Event::Scale{1025}});
  EXPECT_THAT(Evaluate(1024), IsOk());
  EXPECT_EQ(launches_, 1024);
}

TEST_F(CoordinatorTest, PinsTheLeastInstructionSetAndTurnsAwayALesserOne) {
  spec_.set_min_executors(3);
  const auto script = [&](Fake& fake) {
    constexpr std::array kFirst = {proto::AVX512, proto::AVX2, proto::AVX512, proto::PORTABLE};
    fake.Settle(fake.id() < 4 ? kFirst[fake.id()] : proto::AVX2);
    EXPECT_EQ(fake.Receive(), fake.id() != 3);
    if (fake.id() == 0) return Exit(fake, absl::UnavailableError("evicted"), Fate::kTakenAway);
    fake.Evaluate();
  };
  ASSERT_THAT(Start(3, script), IsOk());
  EXPECT_THAT(Evaluate(), IsOk());
  EXPECT_EQ(coordinator_->PinIsa(), proto::AVX2);
  EXPECT_EQ(launches_, 5);
}

TEST_F(CoordinatorTest, RefusesDatasetsThatDiffer) {
  const auto load = [](Fake& fake) {
    fake.StartWork();
    proto::Report report;
    report.mutable_data_info()->set_train_samples(100 + fake.id());
    fake.Answer(report);
  };
  ASSERT_THAT(Start(2, load), IsOk());
  EXPECT_THAT(coordinator_->LoadData({}, {}),
              FailsWith(StatusCode::kInvalidArgument, "different datasets", ""));
}

// A driver that spins takes a core from the executors.
TEST_F(CoordinatorTest, SleepsWhileItWaits) {
  const auto slow = [](Fake& fake) {
    fake.StartWork();
    std::this_thread::sleep_for(500ms);
    fake.Evaluate();
  };
  ASSERT_THAT(Start(1, slow), IsOk());
  const std::clock_t before = std::clock();
  EXPECT_THAT(Evaluate(), IsOk());
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 10);
}

TEST_F(CoordinatorTest, StopRequestEndsAWait) {
  const auto stop = [&](Fake& fake) {
    fake.StartWork();
    stop_.request_stop();
  };
  ASSERT_THAT(Start(1, stop), IsOk());
  EXPECT_THAT(Evaluate(), FailsWith(StatusCode::kCancelled, "cancelled", ""));
}

TEST_F(CoordinatorTest, EvaluatesAgainWithoutOneThatFallsSilent) {
  exit_latency_ = absl::Milliseconds(50);
  const auto script = [](Fake& fake) {
    fake.StartWork();
    fake.id() == 1 ? fake.Disconnect() : fake.Evaluate();
  };
  ASSERT_THAT(Start(3, script), IsOk());
  EXPECT_THAT(Evaluate(), IsOk());
}

TEST_F(CoordinatorTest, ACrashThatRepeatsEndsTheJobWithItsCauseHoweverLateThatIsKnown) {
  const auto crash = [&](Fake& fake) {
    fake.StartWork();
    fake.Disconnect();
    std::this_thread::sleep_for(100ms);
    Exit(fake, absl::ResourceExhaustedError("OOMKilled"), Fate::kCrashed);
  };
  ASSERT_THAT(Start(2, crash), IsOk());
  EXPECT_THAT(Evaluate(), FailsWith(StatusCode::kResourceExhausted, "3 executors", "OOMKilled"));
  EXPECT_EQ(launches_, 2 * Slots::kMostCrashes);
}

TEST_F(CoordinatorTest, AFaultOfTheJobIsNotTriedAgain) {
  const auto fail = [](Fake& fake) {
    fake.StartWork();
    if (fake.id() == 1) fake.Fail(StatusCode::kNotFound, "no data");
  };
  ASSERT_THAT(Start(2, fail), IsOk());
  EXPECT_THAT(Evaluate(), FailsWith(StatusCode::kNotFound, "no data in pod 1", ""));
}

TEST_F(CoordinatorTest, ALossEndsThePreparingOfData) {
  const auto die = [&](Fake& fake) {
    fake.StartWork();
    Exit(fake, absl::UnavailableError("pod 0 was evicted"), Fate::kTakenAway);
  };
  ASSERT_THAT(Start(1, die), IsOk());
  EXPECT_THAT(coordinator_->ClaimDestination({}),
              FailsWith(StatusCode::kUnavailable, "pod 0 was evicted", ""));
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
