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

// Copies of the result share its bytes, so a broadcast holds a model or a job's files only once.
grpc::ByteBuffer Serialize(const proto::Command& command) {
  const grpc::Slice slice(command.SerializeAsString());
  return {&slice, 1};
}

// One Attach call. It deletes itself when gRPC is done with it.
class Stream final : public grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer> {
 public:
  explicit Stream(Roster& roster) : roster_(roster) { StartRead(&arrived_); }

  // Send and End need the roster's mutex.
  void Send(const grpc::ByteBuffer& command) {
    if (outcome_.has_value()) return;
    outbox_.push_back(command);
    if (outbox_.size() == 1) Flush();
  }

  void End(grpc::Status outcome) {
    if (outcome_.has_value()) return;
    outcome_ = std::move(outcome);
    if (outbox_.empty()) Flush();
  }

  void OnReadDone(bool ok) override {
    proto::Report report;
    const bool heard =
        ok && grpc::SerializationTraits<proto::Report>::Deserialize(&arrived_, &report).ok();
    const std::scoped_lock lock(roster_.mutex);
    if (!heard || roster_.dismissed) {
      if (id_.has_value()) roster_.events.Push({.executor = *id_, .what = Event::Disconnected{}});
      End(grpc::Status::OK);
    } else if (grpc::Status admitted = id_.has_value() ? grpc::Status::OK : Admit(report);
               admitted.ok()) {
      roster_.events.Push({.executor = *id_, .what = std::move(report)});
      StartRead(&arrived_);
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
      StartWrite(&outbox_.front());
    } else if (outcome_.has_value()) {
      Finish(*outcome_);
    }
  }

  // Seats the executor that the first report introduces.
  grpc::Status Admit(const proto::Report& first) {
    constexpr grpc::StatusCode kRefused = grpc::StatusCode::FAILED_PRECONDITION;
    if (!first.has_hello()) return {kRefused, "the first report must be Hello"};
    const int id = first.hello().executor_id();
    if (id < 0 || id >= std::ssize(roster_.seats) || roster_.seats[id].taken) {
      return {kRefused, absl::StrCat("executor id ", id, " is unknown or taken")};
    }
    if (first.hello().version() != PODRING_VERSION) {
      const std::string message =
          absl::StrCat("podring-executor is version ", first.hello().version(),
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
  grpc::ByteBuffer arrived_;
  std::deque<grpc::ByteBuffer> outbox_;  // The first is being written.
  std::optional<grpc::Status> outcome_;
};

class GrpcControlServer final
    : public ControlServer,
      proto::Driver::WithRawCallbackMethod_Attach<proto::Driver::Service> {
 public:
  GrpcControlServer(int executors, EventQueue& events)
      : roster_{.events = events, .seats = std::vector<Roster::Seat>(executors)} {}

  ~GrpcControlServer() override {
    if (listener_.server == nullptr) return;
    // Time for dismissals to arrive, after which the calls that remain are cancelled.
    listener_.server->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
  }

  absl::Status Open(const Cluster::Endpoint& endpoint, const std::string& credentials) {
    grpc::ServerBuilder builder;
    builder.RegisterService(this);
    absl::StatusOr<Listener> listener =
        Listen(builder, endpoint.listen_host, endpoint.port, credentials);
    if (!listener.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("the driver ", listener.status().message(), "; choose another ",
                       endpoint.port == 0 ? "" : "--driver-port or ", "--driver-host"));
    }
    listener_ = *std::move(listener);
    address_ = JoinHostPort(endpoint.public_host, listener_.port);
    return absl::OkStatus();
  }

  const std::string& address() const override { return address_; }

  void Send(int executor, const proto::Command& command) override {
    const grpc::ByteBuffer bytes = Serialize(command);
    const std::scoped_lock lock(roster_.mutex);
    if (Stream* stream = roster_.seats[executor].stream) stream->Send(bytes);
  }

  void Broadcast(const proto::Command& command) override {
    const grpc::ByteBuffer bytes = Serialize(command);
    const std::scoped_lock lock(roster_.mutex);
    for (const Roster::Seat& seat : roster_.seats) {
      if (seat.stream != nullptr) seat.stream->Send(bytes);
    }
  }

  void Dismiss() override {
    const std::scoped_lock lock(roster_.mutex);
    roster_.dismissed = true;
    for (const Roster::Seat& seat : roster_.seats) {
      if (seat.stream != nullptr) seat.stream->End(grpc::Status::OK);
    }
  }

 private:
  Stream* Attach(grpc::CallbackServerContext* /*call*/) override { return new Stream(roster_); }

  Roster roster_;
  Listener listener_;
  std::string address_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ControlServer>> ControlServer::Start(
    int executors, const Cluster::Endpoint& endpoint, const std::string& credentials,
    EventQueue& events) {
  auto server = std::make_unique<GrpcControlServer>(executors, events);
  ABSL_RETURN_IF_ERROR(server->Open(endpoint, credentials));
  return server;
}

}  // namespace podring
