#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <gtest/gtest.h>
#include <netinet/tcp.h>

#include <deque>
#include <numeric>
#include <random>
#include <thread>

#include "common/rpc/credentials.h"
#include "common/rpc/rpc.h"
#include "executor/collective/all_reduce.h"
#include "executor/collective/grpc/link.h"
#include "executor/collective/grpc/socket.h"
#include "executor/collective/grpc/stream.h"
#include "tests/data/status_matchers.h"

namespace podring {
namespace {

constexpr absl::Duration kPoll = absl::Milliseconds(5);
constexpr const char* kMethod = "/podring.Ring/1";

const std::string& OurCredentials() {
  static const std::string credentials = NewJobCredentials().value();
  return credentials;
}

std::unique_ptr<Port> OpenPort(absl::Duration timeout = absl::Minutes(1),
                               const std::string& credentials = OurCredentials()) {
  return OpenGrpcPort(
             {.host = "127.0.0.1", .credentials = credentials, .generation = 1, .timeout = timeout})
      .value();
}

// A port that only listens, since it calls one that never answers.
struct Receiver {
  Receiver() { EXPECT_THAT(port->Connect("elsewhere", deaf->address(), false), IsOk()); }

  std::unique_ptr<Port> deaf = OpenPort();
  std::unique_ptr<Port> port = OpenPort();
};

absl::Status SumAsOneOfTwo(Link& link, int rank = 0, int64_t floats = 10) {
  std::vector<float> array(floats, 1);
  const std::array segments = {Segment{.range = {.end = floats}}};
  return AllReduce({.placement = {rank, 2, 2}, .link = &link}, {array}, segments).Finish();
}

absl::Status Await(Link& link, Link::Interest interest) {
  const absl::Status status = link.Wait(interest, kPoll);
  return absl::IsDeadlineExceeded(status) ? absl::OkStatus() : status;
}

absl::StatusOr<Frame> Receive(Link& link) {
  while (!link.Peek()) {
    if (absl::Status status = Await(link, {.frame = true}); !status.ok()) return status;
  }
  return *link.Peek();
}

std::string MessageOf(const Frame& frame) {
  return std::string(3, '\0')
      .append(reinterpret_cast<const char*>(&frame.header), sizeof(frame.header))
      .append(reinterpret_cast<const char*>(frame.values), frame.header.floats * sizeof(float));
}

// More bytes than HTTP/2's first windows and the sockets' buffers hold.
std::vector<Frame> RandomFrames() {
  static const std::vector<float> values = [] {
    std::vector<float> counting(2 * kChunkFloats);
    std::iota(counting.begin(), counting.end(), 0.0F);
    return counting;
  }();
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::vector<Frame> frames(3000);
  for (uint32_t i = 0; i < frames.size(); ++i) {
    const auto floats = static_cast<uint32_t>(i % 3 == 0 ? kChunkFloats : random() % kChunkFloats);
    frames[i] = {.header = {.chunk = i, .floats = floats}, .values = &values[i]};
  }
  return frames;
}

bool Succeeds(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  return queue.Next(&tag, &ok) && ok;
}

// With gRPC's own library, on a thread that keeps the call open until it is joined.
std::jthread StreamFromLibrary(const std::string& address, std::vector<std::string> messages) {
  return std::jthread([address, messages = std::move(messages)](const std::stop_token& stop) {
    grpc::CompletionQueue queue;
    grpc::ClientContext context;
    const auto call = grpc::GenericStub(Dial(address, OurCredentials(), absl::Minutes(1)))
                          .PrepareCall(&context, kMethod, &queue);
    call->StartCall(&queue);
    bool open = Succeeds(queue);
    for (size_t i = 0; open && i < messages.size(); ++i) {
      const grpc::Slice slice(messages[i]);
      call->Write(grpc::ByteBuffer(&slice, 1), &queue);
      open = Succeeds(queue);
    }
    while (!stop.stop_requested()) absl::SleepFor(kPoll);
    context.TryCancel();
  });
}

TEST(GrpcLink, ServesAClientOfGrpcsLibrary) {
  const Receiver ours;
  std::vector<std::string> messages;
  for (const Frame& frame : RandomFrames()) messages.push_back(MessageOf(frame));
  const std::jthread client = StreamFromLibrary(ours.port->address(), messages);
  for (const std::string& message : messages) {
    const absl::StatusOr<Frame> frame = Receive(*ours.port);
    ASSERT_THAT(frame.status(), IsOk());
    ASSERT_TRUE(MessageOf(*frame) == message);
    ours.port->Pop();
  }
}

TEST(GrpcLink, CallsAServerOfGrpcsLibrary) {
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  builder.RegisterAsyncGenericService(&service);
  const auto queue = builder.AddCompletionQueue();
  const Listener server =
      Listen(builder, "127.0.0.1", 0, OurCredentials(), absl::Minutes(1)).value();

  const std::vector<Frame> frames = RandomFrames();
  const auto ours = OpenPort();
  ASSERT_THAT(ours->Connect("elsewhere", JoinHostPort("127.0.0.1", server.port), false), IsOk());
  const std::jthread sender([&] {
    for (const Frame& frame : frames) {
      while (!ours->TrySend(frame)) ASSERT_THAT(Await(*ours, {.room = true}), IsOk());
    }
    while (!ours->Flush()) ASSERT_THAT(Await(*ours, {.room = true}), IsOk());
  });

  grpc::GenericServerContext context;
  grpc::GenericServerAsyncReaderWriter stream(&context);
  service.RequestCall(&context, &stream, queue.get(), queue.get(), &stream);
  EXPECT_TRUE(Succeeds(*queue));
  EXPECT_EQ(context.method(), kMethod);
  for (const Frame& frame : frames) {
    grpc::ByteBuffer message;
    grpc::Slice bytes;
    stream.Read(&message, &stream);
    ASSERT_TRUE(Succeeds(*queue) && message.DumpToSingleSlice(&bytes).ok());
    ASSERT_TRUE(std::string(bytes.begin(), bytes.end()) == MessageOf(frame));
  }
  server.server->Shutdown(gpr_inf_past(GPR_CLOCK_MONOTONIC));
  queue->Shutdown();
  EXPECT_FALSE(Succeeds(*queue));
}

TEST(GrpcLink, RefusesAMessageThatIsNoFrame) {
  const std::vector<float> values(kChunkFloats + 1);
  const auto message = [&](uint32_t floats) {
    return MessageOf({.header = {.floats = floats}, .values = values.data()});
  };
  for (const std::string& bad :
       {std::string(), message(1).substr(1), message(1) + "more", message(kChunkFloats + 1)}) {
    const Receiver ours;
    const std::jthread client = StreamFromLibrary(ours.port->address(), {bad});
    EXPECT_FALSE(Receive(*ours.port).ok()) << bad.size();
  }
}

TEST(Socket, SendsWithoutBbr) {
  const Socket caller = Socket::Dial(OpenPort()->address());
  std::array<char, 16> name{};
  socklen_t size = name.size() - 1;
  ASSERT_EQ(getsockopt(caller.file(), IPPROTO_TCP, TCP_CONGESTION, name.data(), &size), 0);
  EXPECT_THAT(name.data(), testing::Not(testing::StartsWith("bbr")));
}

TEST(GrpcLink, ReportsALostNeighbour) {
  for (const bool after_a_sum : {false, true}) {
    const auto ours = OpenPort();
    auto other = OpenPort();
    ASSERT_THAT(ours->Connect(other->address(), other->address(), false), IsOk());
    ASSERT_THAT(other->Connect(ours->address(), ours->address(), false), IsOk());
    if (after_a_sum) {
      const std::jthread thread([&] { EXPECT_THAT(SumAsOneOfTwo(*other, 1), IsOk()); });
      EXPECT_THAT(SumAsOneOfTwo(*ours), IsOk());
    }
    other.reset();
    EXPECT_TRUE(FailedNeighbour(SumAsOneOfTwo(*ours)).has_value());
  }
}

TEST(GrpcLink, WaitsForANeighbourThatIsTooBusyToRead) {
  constexpr absl::Duration kTimeout = absl::Milliseconds(500);
  constexpr int64_t kFloats = 8 << 20;
  const auto ours = OpenPort(kTimeout);
  const auto other = OpenPort(kTimeout);
  ASSERT_THAT(ours->Connect(other->address(), other->address(), false), IsOk());
  ASSERT_THAT(other->Connect(ours->address(), ours->address(), false), IsOk());
  const std::jthread thread([&] {
    for (int sum = 0; sum < 2; ++sum) {
      absl::SleepFor(3 * kTimeout);
      EXPECT_THAT(SumAsOneOfTwo(*other, 1, kFloats), IsOk());
    }
  });
  for (int sum = 0; sum < 2; ++sum) EXPECT_THAT(SumAsOneOfTwo(*ours, 0, kFloats), IsOk());
}

TEST(GrpcLink, NamesAPredecessorThatNeverCalls) {
  const auto ours = OpenPort(absl::Milliseconds(300));
  const auto successor = OpenPort();
  ASSERT_THAT(ours->Connect("elsewhere", successor->address(), false), IsOk());
  const absl::Status status = SumAsOneOfTwo(*ours);
  EXPECT_THAT(status, FailsWith(absl::StatusCode::kUnavailable, "elsewhere", "NetworkPolicy"));
  EXPECT_EQ(FailedNeighbour(status), Neighbour::kPredecessor);
}

TEST(GrpcLink, TurnsAwayAnotherJob) {
  const Receiver ours;
  const std::jthread listener([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_THAT(Await(*ours.port, {.frame = true}), IsOk());
    EXPECT_FALSE(ours.port->Peek().has_value());
  });
  const auto stranger = OpenPort(absl::Minutes(1), NewJobCredentials().value());
  ASSERT_THAT(stranger->Connect("elsewhere", ours.port->address(), false), IsOk());
  const absl::Status status = SumAsOneOfTwo(*stranger);
  EXPECT_THAT(status,
              FailsWith(absl::StatusCode::kUnavailable, stranger->address(), ours.port->address()));
  EXPECT_EQ(FailedNeighbour(status), Neighbour::kSuccessor);
}

TEST(GrpcLink, TurnsAwayStrangersWhoTrustAnyServer) {
  const std::array strangers = {TlsContext(SSL_CTX_new(TLS_method())),
                                NewTlsContext(NewJobCredentials().value()).value()};
  for (const TlsContext& tls : strangers) {
    SSL_CTX_set_verify(tls.get(), SSL_VERIFY_NONE, nullptr);
    const Receiver ours;
    GrpcStream stranger(tls, Socket::Dial(ours.port->address()), TlsConnection::Role::kClient,
                        {.path = kMethod, .most_bytes = 100});
    const std::string message = MessageOf({});
    while (!stranger.failed()) {
      stranger.TrySend({}, {reinterpret_cast<const uint8_t*>(message.data()), message.size()});
      stranger.Serve();
      ASSERT_THAT(Await(*ours.port, {.frame = true}), IsOk());
      ASSERT_FALSE(ours.port->Peek().has_value());
    }
  }
}

TEST(GrpcLink, LetsItsPredecessorPastIdleCallers) {
  const auto ours = OpenPort();
  const auto other = OpenPort();
  std::deque<Socket> idlers;
  for (int i = 0; i < 40; ++i) idlers.push_back(Socket::Dial(ours->address()));
  ASSERT_THAT(ours->Connect(other->address(), other->address(), false), IsOk());
  ASSERT_THAT(other->Connect(ours->address(), ours->address(), false), IsOk());
  const std::jthread thread([&] { EXPECT_THAT(SumAsOneOfTwo(*other, 1), IsOk()); });
  EXPECT_THAT(SumAsOneOfTwo(*ours), IsOk());
}

}  // namespace
}  // namespace podring
