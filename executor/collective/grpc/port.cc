#include "executor/collective/grpc/port.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <utility>
#include <vector>

#include "common/rpc/rpc.h"
#include "executor/collective/grpc/frame_codec.h"
#include "executor/collective/grpc/stream.h"
#include "executor/host/spin.h"

namespace podring {
namespace {

constexpr GrpcStream::Method kExchangeMethod = {.path = "/podring.proto.Peer/Exchange",
                                                .least_bytes = kLeastFrameBytes,
                                                .most_bytes = kMostFrameBytes};

// Connections that have yet to say who they are, beyond one for each peer. The oldest gives way, so
// that idle strangers cannot keep a peer out.
constexpr size_t kSpareCallers = 16;

class GrpcPort final : public Port {
 public:
  GrpcPort(const GrpcPortOptions& options, TlsContext tls, Socket listener)
      : timeout_(options.timeout),
        generation_(options.generation),
        address_(JoinHostPort(options.host, listener.port())),
        tls_(std::move(tls)),
        listener_(std::move(listener)) {}

  std::string address() const override { return address_; }

  absl::Status Connect(int rank, std::span<const Peer> peers, bool spin) override {
    spin_ = spin;
    for (const Peer& peer : peers) {
      Link& link = links_.emplace_back(peer, /*dialed=*/rank < peer.rank);
      if (!link.dialed) continue;
      link.stream = std::make_unique<GrpcStream>(tls_, Socket::Dial(peer.address, timeout_),
                                                 kExchangeMethod, MetadataFrom(rank));
    }
    return absl::OkStatus();
  }

  bool TrySend(int peer, const Frame& frame) override {
    GrpcStream* stream = links_[peer].stream.get();
    const auto* values = reinterpret_cast<const uint8_t*>(frame.values);
    return stream != nullptr && stream->TrySend(EncodeFrameHead(frame.header),
                                                {values, frame.header.floats * sizeof(float)});
  }

  std::optional<Frame> Peek(int peer) override {
    Link& link = links_[peer];
    if (link.frame || link.stream == nullptr) return link.frame;
    const std::optional<Bytes> message = link.stream->Peek();
    if (!message) return std::nullopt;
    const std::optional<Frame::Header> header = DecodeFrameHead(*message);
    link.malformed = !header;
    if (!header) return std::nullopt;
    // The floats of a whole chunk are aligned as they lie.
    const Bytes values = message->last(header->floats * sizeof(float));
    if (reinterpret_cast<uintptr_t>(values.data()) % alignof(float) == 0) {
      return link.frame = {*header, reinterpret_cast<const float*>(values.data())};
    }
    std::memcpy(link.aligned.data(), values.data(), values.size());
    return link.frame = {*header, link.aligned.data()};
  }

  void Pop(int peer) override {
    links_[peer].frame.reset();
    links_[peer].stream->Pop();
  }

  bool Flush() override {
    bool flushed = true;
    for (const Link& link : links_) {
      if (link.stream == nullptr) continue;
      flushed &= link.stream->Flush();
      link.stream->connection().ExpectInput(true);
    }
    return flushed;
  }

  absl::Status Wait(std::span<const Interest> by_peer, absl::Duration timeout) override {
    for (int peer = 0; peer < std::ssize(links_); ++peer) {
      const Link& link = links_[peer];
      if (link.stream == nullptr) continue;
      link.stream->connection().ExpectInput(false);  // One poll asks all sockets at once.
      link.stream->Serve();
      if (by_peer[peer].frame && Peek(peer)) return absl::OkStatus();
      if (link.malformed) {
        return absl::InternalError(
            absl::StrCat("the executor at ", link.peer.address, " sent a malformed message"));
      }
      if (link.stream->failed() && link.Matters(by_peer[peer])) return Failure(link);
      if (by_peer[peer].room && link.stream->Idle()) return absl::OkStatus();
    }
    if (!Poll(timeout)) return CountSilence(by_peer, timeout);
    return listener_ ? ScreenCallers() : absl::OkStatus();
  }

 private:
  struct Link {
    bool Matters(Interest interest) const {
      return interest.frame || interest.room || (stream != nullptr && stream->holds_messages());
    }

    Peer peer;
    bool dialed = false;                 // Or else the peer calls.
    std::unique_ptr<GrpcStream> stream;  // Null until it has.
    std::optional<Frame> frame;          // The stream's oldest message.
    std::vector<float> aligned = std::vector<float>(kChunkFloats);
    bool malformed = false;
    absl::Duration silence;
  };

  GrpcStream::Metadata MetadataFrom(int rank) const {
    return {{"podring-generation", absl::StrCat(generation_)},
            {"podring-rank", absl::StrCat(rank)}};
  }

  // Returns whether any socket stirred.
  bool Poll(absl::Duration timeout) {
    sockets_.clear();
    for (const Link& link : links_) {
      sockets_.push_back(link.stream != nullptr ? link.stream->Awaited() : pollfd{.fd = -1});
    }
    if (listener_) sockets_.push_back({.fd = listener_->file(), .events = POLLIN});
    for (const auto& caller : callers_) sockets_.push_back(caller->Awaited());

    const auto stirs_within = [&](absl::Duration wait) {
      const timespec limit = absl::ToTimespec(wait);
      return ppoll(sockets_.data(), sockets_.size(), &limit, nullptr) != 0;
    };
    const auto stirs_now = [&] { return stirs_within(absl::ZeroDuration()); };
    if (!(spin_ && SpinUntil(stirs_now)) && !stirs_within(timeout)) return false;

    for (size_t i = 0; i < links_.size(); ++i) {
      if (sockets_[i].revents == 0) continue;
      links_[i].stream->connection().ExpectInput(true);
      links_[i].stream->Serve();
    }
    return true;
  }

  // Only a peer of this generation gets through.
  absl::Status ScreenCallers() {
    ABSL_ASSIGN_OR_RETURN(std::optional<Socket> socket, listener_->Accept(timeout_));
    if (socket) {
      if (callers_.size() == links_.size() + kSpareCallers) callers_.pop_front();
      callers_.push_back(std::make_unique<GrpcStream>(tls_, *std::move(socket), kExchangeMethod));
    }
    for (std::unique_ptr<GrpcStream>& caller : callers_) {
      caller->connection().ExpectInput(true);
      caller->Serve();
      if (!caller->called()) continue;
      const auto link = std::ranges::find_if(links_, [&](const Link& link) {
        return link.stream == nullptr && caller->metadata() == MetadataFrom(link.peer.rank);
      });
      if (link == links_.end()) {
        caller.reset();
      } else {
        caller->Answer();
        link->stream = std::move(caller);
      }
    }
    std::erase_if(callers_, [](const auto& caller) { return !caller || caller->failed(); });
    if (std::ranges::all_of(links_, [](const Link& link) { return link.stream != nullptr; })) {
      listener_.reset();
      callers_.clear();
    }
    return absl::OkStatus();
  }

  // Only the kernels' silence counts, as a peer may compute for any time without reading. The
  // driver notices one that is frozen. Any caller may be such a peer, so an idle stranger leaves a
  // blocked one to the group's patience.
  absl::Status CountSilence(std::span<const Interest> by_peer, absl::Duration waited) {
    for (size_t i = 0; i < links_.size(); ++i) {
      Link& link = links_[i];
      const bool silent = link.Matters(by_peer[i]) &&
                          (link.stream != nullptr ? link.stream->connection().socket().Unanswered()
                                                  : callers_.empty());
      link.silence = silent ? link.silence + waited : absl::ZeroDuration();
      if (link.silence >= timeout_) return Failure(link);
    }
    return absl::DeadlineExceededError("");
  }

  absl::Status Failure(const Link& link) const {
    const std::string& other = link.peer.address;
    if (link.stream != nullptr && link.stream->answered() && link.stream->failed()) {
      return LinkFailure(
          link.peer.rank,
          absl::StrCat("the executor at ", address_, " lost its connection to the one at ", other));
    }
    return LinkFailure(link.peer.rank,
                       absl::StrCat("the executor at ", link.dialed ? address_ : other,
                                    " cannot reach the one at ", link.dialed ? other : address_,
                                    "; ", kBlockedPeersAdvice));
  }

  const absl::Duration timeout_;
  const int64_t generation_;
  const std::string address_;
  const TlsContext tls_;
  std::optional<Socket> listener_;  // Until every peer has a stream.
  bool spin_ = false;
  std::vector<Link> links_;
  std::deque<std::unique_ptr<GrpcStream>> callers_;
  std::vector<pollfd> sockets_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Port>> OpenGrpcPort(const GrpcPortOptions& options) {
  ABSL_ASSIGN_OR_RETURN(TlsContext tls, NewTlsContext(options.credentials));
  ABSL_ASSIGN_OR_RETURN(Socket listener, Socket::Listen(options.host, options.port));
  return std::make_unique<GrpcPort>(options, std::move(tls), std::move(listener));
}

}  // namespace podring
