#include "executor/ring/grpc_link.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <utility>
#include <vector>

#include "common/rpc.h"
#include "executor/host/spin.h"

namespace podring {
namespace {

// Long enough to spread gRPC's cost for each message, and short enough to pipeline.
constexpr size_t kMessageBytes = 16 * (sizeof(Frame::Header) + kChunkFloats * sizeof(float));

// Packs frames into a message.
class MessageWriter {
 public:
  bool empty() const { return size_ == 0; }

  bool TryAppend(const Frame& frame) {
    const size_t payload = frame.header.floats * sizeof(float);
    if (size_ + sizeof(frame.header) + payload > kMessageBytes) return false;
    if (empty()) slice_ = grpc::Slice(kMessageBytes);
    Append(&frame.header, sizeof(frame.header));
    Append(frame.values, payload);
    return true;
  }

  grpc::ByteBuffer Take() {
    const grpc::Slice filled = slice_.sub(0, std::exchange(size_, 0));
    slice_ = {};
    return {&filled, 1};
  }

 private:
  void Append(const void* data, size_t bytes) {
    // Nobody else has the slice yet.
    std::memcpy(const_cast<uint8_t*>(slice_.begin()) + size_, data, bytes);
    size_ += bytes;
  }

  grpc::Slice slice_;
  size_t size_ = 0;
};

// Unpacks a message, whose slices may end anywhere, even within a float.
class MessageReader {
 public:
  bool empty() const { return left_ == 0; }

  void Reset(const grpc::ByteBuffer& message) {
    left_ = message.Dump(&slices_).ok() ? message.Length() : 0;
    slice_ = offset_ = 0;
  }

  // Nothing if the message is malformed. The frame is valid until the next call.
  std::optional<Frame> Next() {
    Frame frame = {.values = values_.data()};
    const bool whole = Read(&frame.header, sizeof(frame.header)) &&
                       frame.header.floats <= kChunkFloats &&
                       Read(values_.data(), frame.header.floats * sizeof(float));
    return whole ? std::optional(frame) : std::nullopt;
  }

 private:
  bool Read(void* target, size_t bytes) {
    if (bytes > left_) return false;
    left_ -= bytes;
    for (auto* to = static_cast<uint8_t*>(target); bytes > 0;) {
      const grpc::Slice& slice = slices_[slice_];
      const size_t count = std::min(bytes, slice.size() - offset_);
      to = std::copy_n(slice.begin() + offset_, count, to);
      bytes -= count;
      offset_ += count;
      if (offset_ == slice.size()) {
        ++slice_;
        offset_ = 0;
      }
    }
    return true;
  }

  std::vector<grpc::Slice> slices_;
  size_t slice_ = 0;
  size_t offset_ = 0;
  size_t left_ = 0;
  alignas(64) std::array<float, kChunkFloats> values_{};
};

// The caller's thread drives the completion queue, so there is no lock and no hand-over. Each
// operation's tag is the flag that says it is under way.
class AsyncGrpcLink final : public Port {
 public:
  explicit AsyncGrpcLink(GrpcPortOptions options)
      : options_(std::move(options)),
        method_(absl::StrCat("/podring.Ring/", options_.generation)) {}
  AsyncGrpcLink(const AsyncGrpcLink&) = delete;
  AsyncGrpcLink& operator=(const AsyncGrpcLink&) = delete;

  ~AsyncGrpcLink() override {
    if (outgoing_ != nullptr) outgoing_call_.TryCancel();
    if (listener_.server != nullptr) listener_.server->Shutdown(gpr_inf_past(GPR_CLOCK_MONOTONIC));
    queue_->Shutdown();
    void* tag = nullptr;
    bool ok = false;
    while (queue_->Next(&tag, &ok)) {
    }
  }

  absl::Status Serve() {
    grpc::ServerBuilder builder;
    builder.RegisterAsyncGenericService(&service_);
    queue_ = builder.AddCompletionQueue();
    ABSL_ASSIGN_OR_RETURN(listener_, Listen(builder, options_.host, /*port=*/0,
                                            options_.credentials, options_.timeout));
    return absl::OkStatus();
  }

  std::string address() const override { return JoinHostPort(options_.host, listener_.port); }

  absl::Status Connect(const std::string& predecessor, const std::string& successor,
                       bool spin) override {
    spin_ = spin;
    // gRPC polls its queue by a timed wait, which the kernel would stretch by 50 microseconds.
    prctl(PR_SET_TIMERSLACK, 1);
    predecessor_ = predecessor;
    successor_ = successor;
    outgoing_ = grpc::GenericStub(Dial(successor, options_.credentials, options_.timeout))
                    .PrepareCall(&outgoing_call_, method_, &*queue_);
    outgoing_->StartCall(Begin(writing_));
    AwaitCall();
    return absl::OkStatus();
  }

  bool TrySend(const Frame& frame) override {
    return writer_.TryAppend(frame) || (Flush() && writer_.TryAppend(frame));
  }

  std::optional<Frame> Peek() override {
    if (frame_ || !status_.ok()) return frame_;
    if (reader_.empty()) {
      if (!Idle(reading_)) return std::nullopt;
      reader_.Reset(arrived_);
      arrived_.Clear();
      ReadNext();
    }
    frame_ = reader_.Next();
    if (!frame_) status_ = absl::InternalError("the ring got a malformed message");
    return frame_;
  }

  void Pop() override { frame_.reset(); }

  bool Flush() override {
    if (writer_.empty()) return true;
    if (!Idle(writing_)) return false;
    outgoing_->Write(writer_.Take(), Begin(writing_));
    return true;
  }

  absl::Status Wait(Interest interest, absl::Duration timeout) override {
    // Waiting for one operation may already have dispatched the other.
    const bool ready = (interest.frame && (frame_ || !reader_.empty() || !reading_)) ||
                       (interest.room && !writing_);
    if (ready || !status_.ok()) return status_;
    // gRPC's own threads do the work that this one waits for, on the same core.
    const auto yield_and_poll = [&] {
      sched_yield();
      return Dispatch(absl::ZeroDuration());
    };
    const bool woken = (spin_ && SpinUntil(yield_and_poll)) || Dispatch(timeout);
    if (woken) return status_;
    if (!called_ || !accepted_) unconnected_for_ += timeout;
    if (unconnected_for_ >= options_.timeout) {
      return status_ = Failure(called_ ? Neighbour::kPredecessor : Neighbour::kSuccessor);
    }
    return absl::DeadlineExceededError("");
  }

 private:
  struct Incoming {
    grpc::GenericServerContext call;
    grpc::GenericServerAsyncReaderWriter stream{&call};
  };

  static void* Begin(bool& under_way) { return &(under_way = true); }

  void AwaitCall() {
    Incoming& next = incoming_.emplace_back();
    service_.RequestCall(&next.call, &next.stream, &*queue_, &*queue_, Begin(reading_));
  }

  // The method's name has the generation.
  void Screen() {
    accepted_ = incoming_.back().call.method() == method_;
    if (accepted_) return ReadNext();
    incoming_.back().call.TryCancel();
    AwaitCall();
  }

  void ReadNext() { incoming_.back().stream.Read(&arrived_, Begin(reading_)); }

  absl::Status Failure(Neighbour neighbour) const {
    const bool outward = neighbour == Neighbour::kSuccessor;
    const std::string from = outward ? address() : predecessor_;
    const std::string to = outward ? successor_ : address();
    return LinkFailure(neighbour,
                       absl::StrCat("the executor at ", from, " cannot reach the one at ", to, "; ",
                                    kBlockedRingAdvice));
  }

  // Whether the operation has succeeded, without waiting.
  bool Idle(const bool& under_way) {
    while (under_way && Dispatch(absl::ZeroDuration())) {
    }
    return !under_way && status_.ok();
  }

  // Notes the end of one operation, or returns false if none ends in time.
  bool Dispatch(absl::Duration timeout) {
    const gpr_timespec deadline =
        timeout > absl::ZeroDuration()
            ? gpr_time_from_micros(absl::ToInt64Microseconds(timeout), GPR_TIMESPAN)
            : gpr_inf_past(GPR_CLOCK_MONOTONIC);
    void* tag = nullptr;
    bool ok = false;
    if (queue_->AsyncNext(&tag, &ok, deadline) != grpc::CompletionQueue::GOT_EVENT) return false;
    *static_cast<bool*>(tag) = false;
    if (!ok) {
      status_.Update(Failure(tag == &reading_ ? Neighbour::kPredecessor : Neighbour::kSuccessor));
    } else if (tag == &writing_) {
      called_ = true;
    } else if (!accepted_) {
      Screen();
    }
    return true;
  }

  GrpcPortOptions options_;
  std::string method_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  Listener listener_;
  bool spin_ = false;
  absl::Duration unconnected_for_;
  absl::Status status_;

  std::string predecessor_;
  std::deque<Incoming> incoming_;  // All but the last were turned away.
  bool accepted_ = false;
  bool reading_ = false;
  grpc::ByteBuffer arrived_;
  MessageReader reader_;
  std::optional<Frame> frame_;

  std::string successor_;
  grpc::ClientContext outgoing_call_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> outgoing_;
  bool called_ = false;
  bool writing_ = false;
  MessageWriter writer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Port>> OpenGrpcPort(GrpcPortOptions options) {
  auto link = std::make_unique<AsyncGrpcLink>(std::move(options));
  ABSL_RETURN_IF_ERROR(link->Serve());
  return link;
}

}  // namespace podring
