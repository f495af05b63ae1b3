#include "executor/collective/grpc/link.h"

#include <absl/container/inlined_vector.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <array>
#include <cstring>
#include <deque>
#include <utility>

#include "common/rpc/rpc.h"
#include "executor/collective/grpc/stream.h"
#include "executor/host/spin.h"

namespace podring {
namespace {

// A message is these bytes, the frame's header and its floats. They align what follows them.
constexpr size_t kPaddingBytes = 8 - GrpcStream::kPrefixBytes;
constexpr size_t kHeadBytes = kPaddingBytes + sizeof(Frame::Header);

// Connections that have yet to name the method. The oldest gives way, so that idle strangers
// cannot keep the predecessor out.
constexpr size_t kMostCallers = 16;

class GrpcLink final : public Port {
 public:
  GrpcLink(const GrpcPortOptions& options, TlsContext tls, Socket listener)
      : timeout_(options.timeout),
        address_(JoinHostPort(options.host, listener.port())),
        method_{.path = absl::StrCat("/podring.Ring/", options.generation),
                .most_bytes = kHeadBytes + kChunkFloats * sizeof(float)},
        tls_(std::move(tls)),
        listener_(std::move(listener)) {}

  std::string address() const override { return address_; }

  absl::Status Connect(const std::string& predecessor, const std::string& successor,
                       bool spin) override {
    spin_ = spin;
    predecessor_ = predecessor;
    successor_ = successor;
    outgoing_.emplace(tls_, Socket::Dial(successor), TlsConnection::Role::kClient, method_);
    return absl::OkStatus();
  }

  bool TrySend(const Frame& frame) override {
    std::array<uint8_t, kHeadBytes> head{};
    std::memcpy(&head[kPaddingBytes], &frame.header, sizeof(frame.header));
    const auto* values = reinterpret_cast<const uint8_t*>(frame.values);
    if (!outgoing_->TrySend(head, {values, frame.header.floats * sizeof(float)})) return false;
    unflushed_ = true;
    return true;
  }

  bool Flush() override {
    if (unflushed_) unflushed_ = !outgoing_->Flush();
    return !unflushed_;
  }

  std::optional<Frame> Peek() override {
    const std::optional<Bytes> message = incoming_ ? incoming_->Peek() : std::nullopt;
    if (!message) return std::nullopt;
    if (message->size() >= kHeadBytes) {
      Frame frame = {.values = reinterpret_cast<const float*>(message->data() + kHeadBytes)};
      std::memcpy(&frame.header, message->data() + kPaddingBytes, sizeof(frame.header));
      if (message->size() == kHeadBytes + frame.header.floats * sizeof(float)) return frame;
    }
    malformed_ = true;
    return std::nullopt;
  }

  void Pop() override { incoming_->Pop(); }

  absl::Status Wait(Interest interest, absl::Duration timeout) override {
    if (interest.frame && Peek()) return absl::OkStatus();
    if (malformed_) return absl::InternalError("the ring got a malformed message");
    if (interest.frame && incoming_ && incoming_->failed()) {
      return LinkFailure(Neighbour::kPredecessor,
                         absl::StrCat("the executor at ", address_,
                                      " lost its connection from the one at ", predecessor_));
    }
    if (interest.room && outgoing_->failed()) return Failure(Neighbour::kSuccessor);
    if (interest.room && outgoing_->Idle()) return absl::OkStatus();
    return Poll(interest, timeout) ? absl::OkStatus() : CountSilence(timeout);
  }

 private:
  static pollfd Awaited(const GrpcStream& stream, bool reads) {
    return stream.failed() ? pollfd{.fd = -1} : stream.connection().Awaited(reads);
  }

  // Returns whether any socket stirred.
  bool Poll(Interest interest, absl::Duration timeout) {
    absl::InlinedVector<pollfd, 2> sockets = {
        Awaited(*outgoing_, /*reads=*/true),
        incoming_ ? Awaited(*incoming_, interest.frame) : pollfd{listener_->file(), POLLIN}};
    for (const auto& caller : callers_) sockets.push_back(Awaited(*caller, /*reads=*/true));
    const auto stirs_within = [&](absl::Duration wait) {
      const timespec limit = absl::ToTimespec(wait);
      return ppoll(sockets.data(), sockets.size(), &limit, nullptr) != 0;
    };
    const auto stirs_now = [&] { return stirs_within(absl::ZeroDuration()); };
    if (!(spin_ && SpinUntil(stirs_now)) && !stirs_within(timeout)) return false;

    if (sockets[0].revents != 0) outgoing_->Serve();
    if (!incoming_) {
      ScreenCallers();
    } else if (sockets[1].revents != 0) {
      incoming_->Serve();
    }
    return true;
  }

  // The method's name has the generation, so only the predecessor of this one gets through.
  void ScreenCallers() {
    if (std::optional<Socket> socket = listener_->Accept(timeout_)) {
      if (callers_.size() == kMostCallers) callers_.pop_front();
      callers_.push_back(std::make_unique<GrpcStream>(tls_, *std::move(socket),
                                                      TlsConnection::Role::kServer, method_));
    }
    for (std::unique_ptr<GrpcStream>& caller : callers_) {
      caller->Serve();
      if (!caller->called()) continue;
      incoming_ = std::move(caller);
      listener_.reset();
      return callers_.clear();
    }
    std::erase_if(callers_, [](const auto& caller) { return caller->failed(); });
  }

  // Only the kernels' silence counts, as a neighbour may compute for any time without reading. The
  // driver notices one that is frozen. Any caller may be such a predecessor, so an idle stranger
  // leaves a blocked one to the ring's patience.
  absl::Status CountSilence(absl::Duration waited) {
    const auto times_out = [&](absl::Duration& silence, bool silent) {
      silence = silent ? silence + waited : absl::ZeroDuration();
      return silence >= timeout_;
    };
    if (times_out(outward_silence_, outgoing_->connection().socket().Unanswered())) {
      return Failure(Neighbour::kSuccessor);
    }
    if (times_out(inward_silence_,
                  incoming_ ? incoming_->connection().socket().Unanswered() : callers_.empty())) {
      return Failure(Neighbour::kPredecessor);
    }
    return absl::DeadlineExceededError("");
  }

  absl::Status Failure(Neighbour neighbour) const {
    const bool outward = neighbour == Neighbour::kSuccessor;
    return LinkFailure(
        neighbour, absl::StrCat("the executor at ", outward ? address_ : predecessor_,
                                " cannot reach the one at ", outward ? successor_ : address_, "; ",
                                kBlockedRingAdvice));
  }

  const absl::Duration timeout_;
  const std::string address_;
  const GrpcStream::Method method_;
  const TlsContext tls_;
  std::optional<Socket> listener_;  // Until the predecessor has called.
  bool spin_ = false;

  std::string predecessor_;
  std::deque<std::unique_ptr<GrpcStream>> callers_;
  std::unique_ptr<GrpcStream> incoming_;
  absl::Duration inward_silence_;
  bool malformed_ = false;

  std::string successor_;
  std::optional<GrpcStream> outgoing_;
  absl::Duration outward_silence_;
  bool unflushed_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Port>> OpenGrpcPort(const GrpcPortOptions& options) {
  ABSL_ASSIGN_OR_RETURN(TlsContext tls, NewTlsContext(options.credentials));
  ABSL_ASSIGN_OR_RETURN(Socket listener, Socket::Listen(options.host));
  return std::make_unique<GrpcLink>(options, std::move(tls), std::move(listener));
}

}  // namespace podring
