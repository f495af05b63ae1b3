#include "driver/control_server.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <grpcpp/support/server_callback.h>

#include <chrono>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "common/rpc.h"
#include "proto/control.grpc.pb.h"

namespace podring {
namespace {

class Stream;

// What the server and its streams share. The mutex guards the streams' members too.
struct Roster {
  struct Seat {
    bool taken = false;
    Stream* stream = nullptr;  // Null again once the call is over.
  };

  EventQueue& events;
  std::vector<Seat> seats;  // By executor id.
  bool dismissed = false;
  std::mutex mutex;
};

// One Attach call. It deletes itself when gRPC is done with it.
class Stream final : public grpc::ServerBidiReactor<proto::Report, proto::Command> {
 public:
  Stream(Roster& roster, bool has_token) : roster_(roster) {
    if (has_token) {
      StartRead(&report_);
    } else {
      End({grpc::StatusCode::UNAUTHENTICATED, "the call lacks the job's token"});
    }
  }

  // Send and End need the roster's mutex.
  void Send(std::shared_ptr<const proto::Command> command) {
    if (outcome_.has_value()) return;
    outbox_.push_back(std::move(command));
    if (outbox_.size() == 1) Flush();
  }

  void End(grpc::Status outcome) {
    if (outcome_.has_value()) return;
    outcome_ = std::move(outcome);
    if (outbox_.empty()) Flush();
  }

  void OnReadDone(bool ok) override {
    const std::scoped_lock lock(roster_.mutex);
    if (!ok || roster_.dismissed) {
      if (id_.has_value()) roster_.events.Push({.executor = *id_, .what = Event::Disconnected{}});
      End(grpc::Status::OK);
    } else if (grpc::Status admitted = id_.has_value() ? grpc::Status::OK : Admit();
               admitted.ok()) {
      roster_.events.Push({.executor = *id_, .what = std::exchange(report_, {})});
      StartRead(&report_);
    } else {
      End(std::move(admitted));
    }
  }

  // A write fails only if the call is broken, which the pending read reports.
  void OnWriteDone(bool /*ok*/) override {
    const std::scoped_lock lock(roster_.mutex);
    outbox_.pop_front();
    Flush();
  }

  void OnDone() override {
    {
      const std::scoped_lock lock(roster_.mutex);
      if (id_.has_value()) roster_.seats[*id_].stream = nullptr;
    }
    delete this;
  }

 private:
  // gRPC takes one write at a time, and the outcome last.
  void Flush() {
    if (!outbox_.empty()) {
      StartWrite(outbox_.front().get());
    } else if (outcome_.has_value()) {
      Finish(*outcome_);
    }
  }

  // Seats the executor that the first report introduces.
  grpc::Status Admit() {
    constexpr grpc::StatusCode kRefused = grpc::StatusCode::FAILED_PRECONDITION;
    if (!report_.has_hello()) return {kRefused, "the first report must be Hello"};
    const int id = report_.hello().executor_id();
    if (id < 0 || id >= std::ssize(roster_.seats) || roster_.seats[id].taken) {
      return {kRefused, absl::StrCat("executor id ", id, " is unknown or taken")};
    }
    if (report_.hello().version() != PODRING_VERSION) {
      const std::string message =
          absl::StrCat("podring-executor is version ", report_.hello().version(),
                       " but the driver is " PODRING_VERSION "; install both from one release");
      // The job cannot start, and the executor's exit status would not say why.
      proto::Report report;
      report.mutable_failure()->set_code(kRefused);
      report.mutable_failure()->set_message(message);
      roster_.events.Push({.executor = id, .what = std::move(report)});
      return {kRefused, message};
    }
    roster_.seats[id] = {.taken = true, .stream = this};
    id_ = id;
    return grpc::Status::OK;
  }

  Roster& roster_;
  std::optional<int> id_;
  proto::Report report_;
  std::deque<std::shared_ptr<const proto::Command>> outbox_;  // The first is being written.
  std::optional<grpc::Status> outcome_;
};

class GrpcControlServer final : public ControlServer, proto::Driver::CallbackService {
 public:
  GrpcControlServer(int executors, std::string token, EventQueue& events)
      : token_(std::move(token)),
        roster_{.events = events, .seats = std::vector<Roster::Seat>(executors)} {}

  ~GrpcControlServer() override {
    // A deadline that has passed cancels the calls that remain.
    if (listener_.server != nullptr) listener_.server->Shutdown(std::chrono::system_clock::now());
  }

  absl::Status Open() {
    grpc::ServerBuilder builder;
    builder.RegisterService(this);
    ABSL_ASSIGN_OR_RETURN(listener_, Listen(builder, "127.0.0.1"));
    return absl::OkStatus();
  }

  const std::string& address() const override { return listener_.address; }

  void Send(int executor, std::shared_ptr<const proto::Command> command) override {
    const std::scoped_lock lock(roster_.mutex);
    if (Stream* stream = roster_.seats[executor].stream) stream->Send(std::move(command));
  }

  void Dismiss() override {
    const std::scoped_lock lock(roster_.mutex);
    roster_.dismissed = true;
    for (const Roster::Seat& seat : roster_.seats) {
      if (seat.stream != nullptr) seat.stream->End(grpc::Status::OK);
    }
  }

 private:
  Stream* Attach(grpc::CallbackServerContext* call) override {
    return new Stream(roster_, HasToken(token_, *call));
  }

  std::string token_;
  Roster roster_;
  Listener listener_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ControlServer>> ControlServer::Start(int executors,
                                                                    std::string token,
                                                                    EventQueue& events) {
  auto server = std::make_unique<GrpcControlServer>(executors, std::move(token), events);
  ABSL_RETURN_IF_ERROR(server->Open());
  return server;
}

}  // namespace podring
