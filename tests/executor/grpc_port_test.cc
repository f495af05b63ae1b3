#include <gtest/gtest.h>
#include <netinet/tcp.h>

#include <deque>
#include <numeric>
#include <random>
#include <thread>

#include "common/rpc/credentials.h"
#include "common/rpc/rpc.h"
#include "executor/collective/all_reduce.h"
#include "executor/collective/grpc/frame_codec.h"
#include "executor/collective/grpc/port.h"
#include "executor/collective/grpc/socket.h"
#include "executor/collective/grpc/stream.h"
#include "proto/peer.grpc.pb.h"
#include "tests/data/status_matchers.h"

namespace podring {
namespace {

constexpr absl::Duration kLong = absl::Minutes(1);
constexpr const char* kMethod = "/podring.proto.Peer/Exchange";

GrpcStream::Metadata FromRank0() { return {{"podring-generation", "1"}, {"podring-rank", "0"}}; }

const std::string& OurCredentials() {
  static const std::string credentials = NewJobCredentials().value();
  return credentials;
}

absl::StatusOr<std::unique_ptr<Port>> OpenPortAt(
    int port, absl::Duration timeout = kLong, const std::string& credentials = OurCredentials()) {
  return OpenGrpcPort({.host = "127.0.0.1",
                       .port = port,
                       .credentials = credentials,
                       .generation = 1,
                       .timeout = timeout});
}

void ConnectAsOneOfTwo(Port& port, int rank, const std::string& other) {
  EXPECT_THAT(port.Connect(rank, {{{1 - rank, other}}}, /*spin=*/false), IsOk());
}

// Rank 1, which waits for rank 0 to call.
std::unique_ptr<Port> OpenCallee(absl::Duration timeout = kLong, int number = 0) {
  std::unique_ptr<Port> port = OpenPortAt(number, timeout).value();
  ConnectAsOneOfTwo(*port, 1, "elsewhere");
  return port;
}

std::unique_ptr<Port> OpenCaller(const std::string& callee, absl::Duration timeout = kLong,
                                 const std::string& credentials = OurCredentials()) {
  std::unique_ptr<Port> port = OpenPortAt(0, timeout, credentials).value();
  ConnectAsOneOfTwo(*port, 0, callee);
  return port;
}

absl::Status SumAsOneOfTwo(Links& links, int rank, int64_t floats = 10) {
  std::vector<float> array(floats, 1);
  const std::array segments = {Segment{.range = {.end = floats}}};
  return AllReduce({.placement = {rank, 2, 2}, .links = &links}, {array}, segments).Finish();
}

void SumTogether(Links& caller, Links& callee) {
  const std::jthread thread([&] { EXPECT_THAT(SumAsOneOfTwo(callee, 1), IsOk()); });
  EXPECT_THAT(SumAsOneOfTwo(caller, 0), IsOk());
}

absl::Status Await(Links& links, Links::Interest interest) {
  links.Flush();
  const absl::Status status = links.Wait({&interest, 1}, kPollPeriod);
  return absl::IsDeadlineExceeded(status) ? absl::OkStatus() : status;
}

absl::StatusOr<Frame> Receive(Links& links) {
  while (!links.Peek(0)) {
    if (absl::Status status = Await(links, {.frame = true}); !status.ok()) return status;
  }
  return *links.Peek(0);
}

proto::Frame MessageOf(const Frame& frame) {
  proto::Frame message;
  message.set_round(frame.header.round);
  message.set_chunk(frame.header.chunk);
  message.set_subtree(frame.header.subtree);
  message.set_values(std::string_view(reinterpret_cast<const char*>(frame.values),
                                      frame.header.floats * sizeof(float)));
  return message;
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
    const uint32_t floats = i % 3 == 0 ? kChunkFloats : random() % (i % 3 == 1 ? 40 : kChunkFloats);
    frames[i] = {.header = {.round = i / 7, .chunk = i, .subtree = i % 5, .floats = floats},
                 .values = &values[i]};
  }
  return frames;
}

// Our end sends all of RandomFrames and then receives them, and the library's does the reverse.
void SendAndReceive(Links& ours) {
  for (const Frame& frame : RandomFrames()) {
    while (!ours.TrySend(0, frame)) ASSERT_THAT(Await(ours, {.room = true}), IsOk());
  }
  for (const Frame& expected : RandomFrames()) {
    const absl::StatusOr<Frame> frame = Receive(ours);
    ASSERT_THAT(frame.status(), IsOk());
    ASSERT_TRUE(MessageOf(*frame).SerializeAsString() == MessageOf(expected).SerializeAsString());
    ours.Pop(0);
  }
}

template <typename Stream>
void ReceiveAndSend(Stream& library) {
  proto::Frame message;
  for (const Frame& frame : RandomFrames()) {
    ASSERT_TRUE(library.Read(&message));
    ASSERT_TRUE(message.SerializeAsString() == MessageOf(frame).SerializeAsString());
  }
  for (const Frame& frame : RandomFrames()) ASSERT_TRUE(library.Write(MessageOf(frame)));
  EXPECT_FALSE(library.Read(&message));
}

TEST(GrpcPort, ServesAClientOfGrpcsLibrary) {
  std::unique_ptr<Port> ours = OpenCallee();
  const std::jthread client([address = ours->address()] {
    grpc::ClientContext context;
    for (const auto& [key, value] : FromRank0()) context.AddMetadata(key, value);
    const auto stub = proto::Peer::NewStub(Dial(address, OurCredentials(), kLong));
    ReceiveAndSend(*stub->Exchange(&context));
  });
  SendAndReceive(*ours);
  ours.reset();
}

TEST(GrpcPort, CallsAServerOfGrpcsLibrary) {
  struct : proto::Peer::Service {
    grpc::Status Exchange(grpc::ServerContext* context,
                          grpc::ServerReaderWriter<proto::Frame, proto::Frame>* stream) override {
      for (const auto& [key, value] : FromRank0()) {
        EXPECT_EQ(context->client_metadata().find(key)->second, value);
      }
      ReceiveAndSend(*stream);
      return grpc::Status::OK;
    }
  } service;
  grpc::ServerBuilder builder;
  builder.RegisterService(&service);
  const Listener server = Listen(builder, "127.0.0.1", 0, OurCredentials(), kLong).value();
  SendAndReceive(*OpenCaller(JoinHostPort("127.0.0.1", server.port)));
}

Bytes BytesOf(const std::string& text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

TEST(FrameCodec, AcceptsADamagedMessageOnlyAsProtobufReadsIt) {
  const std::vector<Frame> frames = RandomFrames();
  int refused = 0;
  for (int seed = 0; seed < 20'000; ++seed) {
    std::mt19937 random(seed);
    std::string bytes = MessageOf(frames[seed % frames.size()]).SerializeAsString();
    bytes[random() % kLeastFrameBytes] ^= static_cast<char>(1 << random() % 8);
    if (seed % 5 == 0) bytes.resize(random() % (bytes.size() + 8));
    const std::optional<Frame::Header> header = DecodeFrameHead(BytesOf(bytes));
    refused += header ? 0 : 1;
    if (!header) continue;
    proto::Frame message;
    ASSERT_TRUE(message.ParseFromString(bytes));
    ASSERT_EQ(
        std::tuple(message.round(), message.chunk(), message.subtree(), message.values().size()),
        std::tuple(header->round, header->chunk, header->subtree, header->floats * 4));
  }
  EXPECT_THAT(refused, testing::AllOf(testing::Gt(5000), testing::Lt(15'000)));
}

// Sends until the port turns it away, fails, or has the message as a frame.
absl::StatusOr<bool> Delivers(const TlsContext& tls, const std::string& message,
                              const GrpcStream::Metadata& metadata = FromRank0(),
                              const char* method = kMethod) {
  const std::unique_ptr<Port> ours = OpenCallee();
  GrpcStream caller(tls, Socket::Dial(ours->address(), kLong),
                    {.path = method, .most_bytes = 2 * kMostFrameBytes}, metadata);
  while (!caller.failed() && !ours->Peek(0)) {
    caller.TrySend({}, BytesOf(message));
    caller.Flush();
    caller.connection().ExpectInput(true);
    caller.Serve();
    if (absl::Status status = Await(*ours, {.frame = true}); !status.ok()) return status;
  }
  return ours->Peek(0).has_value();
}

std::string MessageWith(uint32_t floats) {
  const std::vector<float> values(floats + 1);
  return MessageOf({.header = {.floats = floats}, .values = values.data()}).SerializeAsString();
}

TEST(GrpcPort, RefusesAMessageThatIsNoFrame) {
  const TlsContext tls = NewTlsContext(OurCredentials()).value();
  EXPECT_EQ(Delivers(tls, MessageWith(1)), absl::StatusOr<bool>(true));
  for (const std::string& bad : {std::string(), MessageWith(1).substr(1), MessageWith(1) + "more",
                                 MessageWith(kChunkFloats + 1)}) {
    EXPECT_FALSE(Delivers(tls, bad).ok()) << bad.size();
  }
}

TEST(GrpcPort, TurnsAwayAnotherMethodAndAnUnexpectedRank) {
  const TlsContext tls = NewTlsContext(OurCredentials()).value();
  const absl::StatusOr<bool> turned_away = false;
  EXPECT_EQ(Delivers(tls, MessageWith(1), FromRank0(), "/podring.proto.Peer/Other"), turned_away);
  EXPECT_EQ(Delivers(tls, MessageWith(1), {{"podring-generation", "1"}, {"podring-rank", "2"}}),
            turned_away);
}

TEST(GrpcPort, TurnsAwayStrangersWhoTrustAnyServer) {
  const std::array strangers = {TlsContext(SSL_CTX_new(TLS_method())),
                                NewTlsContext(NewJobCredentials().value()).value()};
  for (const TlsContext& tls : strangers) {
    SSL_CTX_set_verify(tls.get(), SSL_VERIFY_NONE, nullptr);
    EXPECT_EQ(Delivers(tls, MessageWith(1)), absl::StatusOr<bool>(false));
  }
}

TEST(Socket, SendsWithoutBbrFromEitherEnd) {
  const Socket listener = Socket::Listen("127.0.0.1", 0).value();
  const Socket caller = Socket::Dial(JoinHostPort("127.0.0.1", listener.port()), kLong);
  pollfd called = {.fd = listener.file(), .events = POLLIN};
  ASSERT_EQ(poll(&called, 1, -1), 1);
  const std::optional<Socket> callee = listener.Accept(kLong).value();
  for (const int file : {caller.file(), callee ? callee->file() : -1}) {
    std::array<char, 16> name{};
    socklen_t size = name.size() - 1;
    ASSERT_EQ(getsockopt(file, IPPROTO_TCP, TCP_CONGESTION, name.data(), &size), 0);
    EXPECT_THAT(name.data(), testing::Not(testing::StartsWith("bbr")));
  }
}

TEST(GrpcPort, ListensOnOnePortForGenerationAfterGeneration) {
  const int number = Socket::Listen("127.0.0.1", 0)->port();
  for (int generation = 0; generation < 3; ++generation) {
    std::unique_ptr<Port> callee = OpenCallee(kLong, number);
    EXPECT_THAT(OpenPortAt(number),
                FailsWith(absl::StatusCode::kInvalidArgument, std::to_string(number), "in use"));
    const std::unique_ptr<Port> caller = OpenCaller(JoinHostPort("127.0.0.1", number));
    SumTogether(*caller, *callee);
    callee.reset();  // The end that closes first lingers.
  }
}

TEST(GrpcPort, NamesALostPeer) {
  for (const int lost : {0, 1}) {
    std::array<std::unique_ptr<Port>, 2> ports = {nullptr, OpenCallee()};
    ports[0] = OpenCaller(ports[1]->address());
    SumTogether(*ports[0], *ports[1]);
    ports[lost].reset();
    const absl::Status status = SumAsOneOfTwo(*ports[1 - lost], 1 - lost);
    EXPECT_THAT(status, FailsWith(absl::StatusCode::kUnavailable, "lost its connection", ""));
    EXPECT_EQ(FailedPeer(status), lost);
  }
}

TEST(GrpcPort, WaitsForAPeerThatIsTooBusyToRead) {
  constexpr absl::Duration kTimeout = absl::Milliseconds(500);
  constexpr int64_t kFloats = 8 << 20;
  for (const int busy : {0, 1}) {
    std::array<std::unique_ptr<Port>, 2> ports = {nullptr, OpenCallee(kTimeout)};
    ports[0] = OpenCaller(ports[1]->address(), kTimeout);
    const auto sum_twice = [&](int rank) {
      for (int sum = 0; sum < 2; ++sum) {
        if (rank == busy) absl::SleepFor(2 * kTimeout);
        EXPECT_THAT(SumAsOneOfTwo(*ports[rank], rank, kFloats), IsOk());
      }
    };
    const std::jthread thread(sum_twice, 1);
    sum_twice(0);
  }
}

TEST(GrpcPort, NamesAPeerThatNeverCalls) {
  const absl::Status status = SumAsOneOfTwo(*OpenCallee(absl::Milliseconds(300)), 1);
  EXPECT_THAT(status, FailsWith(absl::StatusCode::kUnavailable, "elsewhere", "NetworkPolicy"));
  EXPECT_EQ(FailedPeer(status), 0);
}

TEST(GrpcPort, TurnsAwayAnotherJob) {
  const std::unique_ptr<Port> ours = OpenCallee();
  const std::jthread listener([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_THAT(Await(*ours, {.frame = true}), IsOk());
    EXPECT_FALSE(ours->Peek(0).has_value());
  });
  const auto stranger = OpenCaller(ours->address(), kLong, NewJobCredentials().value());
  const absl::Status status = SumAsOneOfTwo(*stranger, 0);
  EXPECT_THAT(status,
              FailsWith(absl::StatusCode::kUnavailable, stranger->address(), ours->address()));
  EXPECT_EQ(FailedPeer(status), 1);
}

TEST(GrpcPort, LetsAPeerPastIdleCallers) {
  const std::unique_ptr<Port> ours = OpenCallee();
  std::deque<Socket> idlers;
  for (int i = 0; i < 40; ++i) idlers.push_back(Socket::Dial(ours->address(), kLong));
  SumTogether(*OpenCaller(ours->address()), *ours);
}

}  // namespace
}  // namespace podring
