#include "driver/coordination/control_server.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/support/server_callback.h>

#include <array>
#include <chrono>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "common/os/open_files.h"
#include "common/os/steady_clock.h"
#include "common/rpc/bulk.h"
#include "common/rpc/rpc.h"
#include "driver/coordination/event_queue.h"
#include "proto/control.grpc.pb.h"

namespace podring {
namespace {

class Stream;

// What the server and its streams share. The mutex guards the streams' members too.
struct Lines {
  EventQueue events;
  std::map<int, Stream*> streams;  // By executor id. Null again once the call is over.
  bool dismissed = false;
  std::mutex mutex;
};

// Points to the bytes, and keeps their owner.
grpc::Slice SliceOf(std::string_view bytes, std::shared_ptr<const void> owner) {
  using Owner = std::shared_ptr<const void>;
  return {const_cast<char*>(bytes.data()), bytes.size(),
          [](void* kept) { delete static_cast<Owner*>(kept); }, new Owner(std::move(owner))};
}

grpc::ByteBuffer Serialize(const OutgoingCommand& outgoing) {
  const std::array slices = {SliceOf(*outgoing.common, outgoing.common),
                             grpc::Slice(outgoing.own.SerializeAsString())};
  return {slices.data(), slices.size()};
}

// A Command that is one piece.
grpc::ByteBuffer SerializePiece(const absl::Cord& piece) {
  using Coder = google::protobuf::io::CodedOutputStream;
  constexpr uint32_t kLengthDelimited = 2;
  std::array<uint8_t, 16> head = {};
  uint8_t* end = Coder::WriteTagToArray(proto::Command::kPieceFieldNumber << 3 | kLengthDelimited,
                                        head.data());
  end = Coder::WriteVarint64ToArray(piece.size(), end);
  std::vector slices = {grpc::Slice(head.data(), end - head.data())};
  const auto owner = std::make_shared<const absl::Cord>(piece);
  for (const std::string_view chunk : owner->Chunks()) slices.push_back(SliceOf(chunk, owner));
  return {slices.data(), slices.size()};
}

// One Attach call. It deletes itself when gRPC is done with it.
class Stream final : public grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer> {
 public:
  explicit Stream(Lines& lines) : lines_(lines) { StartRead(&arrived_); }

  // Send and End need the lines' mutex.
  void Send(const OutgoingCommand& command) {
    if (outcome_.has_value()) return;
    const bool idle = outbox_.empty();
    for (size_t offset = 0; offset < command.bulk.size(); offset += kPieceBytes) {
      const absl::Cord piece = command.bulk.Subcord(offset, kPieceBytes);
      outbox_.push_back({.bytes = SerializePiece(piece), .piece = piece});
    }
    outbox_.push_back({.bytes = Serialize(command)});
    if (idle) Flush();
  }

  void End(grpc::Status outcome) {
    if (outcome_.has_value()) return;
    outcome_ = std::move(outcome);
    if (outbox_.empty()) Flush();
  }

  void OnReadDone(bool ok) override {
    proto::Report report;
    const bool received =
        ok && grpc::SerializationTraits<proto::Report>::Deserialize(&arrived_, &report).ok();
    if (report.has_piece()) pieces_.Append(report.piece());
    if (received && !report.has_piece()) {
      const absl::Status joined = PutBulk(pieces_, report);
      if (!joined.ok()) lines_.events.Push({.what = Event::Abort{joined}});
    }
    const std::scoped_lock lock(lines_.mutex);
    if (!received || lines_.dismissed) {
      if (id_.has_value()) lines_.events.Push({.executor = *id_, .what = Event::Disconnected{}});
      End(grpc::Status::OK);
    } else if (grpc::Status admitted = id_.has_value() ? grpc::Status::OK : Admit(report);
               admitted.ok()) {
      if (!report.has_piece()) {
        lines_.events.Push({.executor = *id_, .what = std::move(report)});
      }
      if (!outcome_.has_value()) StartRead(&arrived_);
    } else {
      End(std::move(admitted));
    }
  }

  // A write fails only if the call is broken, which the pending read reports.
  void OnWriteDone(bool /*ok*/) override {
    const std::scoped_lock lock(lines_.mutex);
    Evict(outbox_.front().piece);
    outbox_.pop_front();
    Flush();
  }

  void OnDone() override {
    {
      const std::scoped_lock lock(lines_.mutex);
      if (id_.has_value()) lines_.streams[*id_] = nullptr;
    }
    delete this;
  }

 private:
  struct Outgoing {
    grpc::ByteBuffer bytes;
    absl::Cord piece;
  };

  // gRPC takes one write at a time, and the outcome last.
  void Flush() {
    if (!outbox_.empty()) {
      StartWrite(&outbox_.front().bytes);
    } else if (outcome_.has_value()) {
      Finish(*outcome_);
    }
  }

  // Admits the executor that the first report introduces.
  grpc::Status Admit(const proto::Report& first) {
    constexpr grpc::StatusCode kRefused = grpc::StatusCode::FAILED_PRECONDITION;
    if (!first.has_hello()) return {kRefused, "the first report must be Hello"};
    const int id = first.hello().executor_id();
    if (lines_.streams.contains(id))
      return {kRefused, absl::StrCat("executor id ", id, " is taken")};
    if (first.hello().version() != PODRING_VERSION) {
      const std::string message =
          absl::StrCat("podring-executor is version ", first.hello().version(),
                       " but the driver is " PODRING_VERSION "; install both from one release");
      // The job cannot start, and the executor's exit status would not say why.
      proto::Report report;
      report.mutable_failure()->set_code(kRefused);
      report.mutable_failure()->set_message(message);
      lines_.events.Push({.executor = id, .what = std::move(report)});
      return {kRefused, message};
    }
    lines_.streams[id] = this;
    id_ = id;
    return grpc::Status::OK;
  }

  Lines& lines_;
  std::optional<int> id_;
  grpc::ByteBuffer arrived_;
  Spool pieces_;                 // Only reads touch it, one at a time, so it needs no lock.
  std::deque<Outgoing> outbox_;  // The first is being written.
  std::optional<grpc::Status> outcome_;
};

class GrpcControlServer final
    : public ControlServer,
      proto::Driver::WithRawCallbackMethod_Attach<proto::Driver::Service> {
 public:
  ~GrpcControlServer() override {
    if (listener_.server == nullptr) return;
    // Time for dismissals to arrive, after which the calls that remain are cancelled.
    listener_.server->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
  }

  absl::Status Open(const Cluster::Endpoint& endpoint, const std::string& credentials,
                    absl::Duration timeout) {
    grpc::ServerBuilder builder;
    builder.RegisterService(this);
    absl::StatusOr<Listener> listener =
        Listen(builder, endpoint.listen_host, endpoint.port, credentials, timeout);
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

  absl::Time Now() override { return SteadyNow(); }

  void Post(Event event) override { lines_.events.Push(std::move(event)); }

  std::optional<Event> Await(absl::Time deadline) override {
    return lines_.events.Pop(deadline - Now());
  }

  void Send(int executor, const OutgoingCommand& outgoing) override {
    const std::scoped_lock lock(lines_.mutex);
    if (Stream* stream = StreamOf(executor)) stream->Send(outgoing);
  }

  void Dismiss(int executor) override {
    const std::scoped_lock lock(lines_.mutex);
    if (Stream* stream = StreamOf(executor)) stream->End({grpc::ABORTED, "dismissed"});
  }

  void DismissAll() override {
    const std::scoped_lock lock(lines_.mutex);
    lines_.dismissed = true;
    for (const auto& [id, stream] : lines_.streams) {
      if (stream != nullptr) stream->End(grpc::Status::OK);
    }
  }

 private:
  Stream* Attach(grpc::CallbackServerContext* /*call*/) override { return new Stream(lines_); }

  Stream* StreamOf(int executor) {
    const auto found = lines_.streams.find(executor);
    return found == lines_.streams.end() ? nullptr : found->second;
  }

  Lines lines_;
  Listener listener_;
  std::string address_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ControlServer>> ControlServer::Start(
    const Cluster::Endpoint& endpoint, const std::string& credentials, absl::Duration timeout) {
  RaiseOpenFileLimit();
  auto server = std::make_unique<GrpcControlServer>();
  ABSL_RETURN_IF_ERROR(server->Open(endpoint, credentials, timeout));
  return server;
}

}  // namespace podring
