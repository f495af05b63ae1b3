#include <absl/log/absl_check.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "benchmarks/exchange/swap.h"
#include "common/rpc/credentials.h"
#include "common/rpc/rpc.h"

namespace podring::exchange {
namespace {

// Flow control never holds a sender back, and frames and system calls are large.
constexpr std::array<std::pair<const char*, int>, 8> kTuning = {{
    {GRPC_ARG_HTTP2_BDP_PROBE, 0},
    {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 64 << 20},
    {GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20},
    {GRPC_ARG_HTTP2_WRITE_BUFFER_SIZE, 256 << 10},
    {GRPC_ARG_TCP_READ_CHUNK_SIZE, 256 << 10},
    {GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, -1},
    {GRPC_ARG_ENABLE_RETRIES, 0},
    {GRPC_ARG_MINIMAL_STACK, 1},
}};

// Returns the tag of the next operation that ends.
void* NextTag(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  ABSL_QCHECK(queue.Next(&tag, &ok) && ok) << "the other rank has left";
  return tag;
}

// A stream takes one write and one read at a time. Messages point into the outgoing array, and
// nothing is serialized.
template <typename Stream>
void SwapOver(Stream& stream, grpc::CompletionQueue& queue, size_t message_bytes,
              std::span<const std::byte> outgoing, std::span<std::byte> incoming) {
  grpc::ByteBuffer received;
  std::vector<grpc::Slice> slices;
  int pending = 0;
  const auto write = [&] {
    if (outgoing.empty()) return;
    const grpc::Slice slice(outgoing.data(), std::min(outgoing.size(), message_bytes),
                            grpc::Slice::STATIC_SLICE);
    outgoing = outgoing.subspan(slice.size());
    grpc::WriteOptions options;
    if (!outgoing.empty()) options.set_buffer_hint();
    stream.Write(grpc::ByteBuffer(&slice, 1), options, &outgoing);
    ++pending;
  };
  const auto read = [&] {
    if (incoming.empty()) return;
    stream.Read(&received, &incoming);
    ++pending;
  };
  for (write(), read(); pending > 0; --pending) {
    if (NextTag(queue) == &outgoing) {
      write();
      continue;
    }
    ABSL_QCHECK(received.Length() <= incoming.size() && received.Dump(&slices).ok());
    for (const grpc::Slice& slice : slices) {
      std::ranges::copy(std::as_bytes(std::span(slice.begin(), slice.size())), incoming.begin());
      incoming = incoming.subspan(slice.size());
    }
    read();
  }
}

class GrpcServer : public Connection {
 public:
  GrpcServer(const Rendezvous& rendezvous, size_t message_bytes) : message_bytes_(message_bytes) {
    grpc::ServerBuilder builder;
    for (const auto& [name, value] : kTuning) builder.AddChannelArgument(name, value);
    builder.RegisterAsyncGenericService(&service_);
    queue_ = builder.AddCompletionQueue();
    listener_ =
        Listen(builder, rendezvous.host, 0, rendezvous.Credentials(), absl::Hours(1)).value();
    service_.RequestCall(&context_, &stream_, queue_.get(), queue_.get(), this);
    rendezvous.Publish("address", JoinHostPort(rendezvous.host, listener_.port));
    NextTag(*queue_);
  }

  void Swap(std::span<const std::byte> outgoing, std::span<std::byte> incoming) override {
    SwapOver(stream_, *queue_, message_bytes_, outgoing, incoming);
  }

 private:
  size_t message_bytes_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  Listener listener_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
};

class GrpcClient : public Connection {
 public:
  GrpcClient(const Rendezvous& rendezvous, size_t message_bytes) : message_bytes_(message_bytes) {
    grpc::ChannelArguments arguments;
    for (const auto& [name, value] : kTuning) arguments.SetInt(name, value);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetSslTargetNameOverride(kCertificateName);
    const std::string pem = rendezvous.Credentials();
    const auto tls = grpc::SslCredentials(
        {.pem_root_certs = pem, .pem_private_key = pem, .pem_cert_chain = pem});
    grpc::GenericStub stub(
        grpc::CreateCustomChannel("ipv4:" + rendezvous.Await("address"), tls, arguments));
    stream_ = stub.PrepareCall(&context_, "/podring.Benchmark/Swap", &queue_);
    stream_->StartCall(this);
    NextTag(queue_);
  }

  void Swap(std::span<const std::byte> outgoing, std::span<std::byte> incoming) override {
    SwapOver(*stream_, queue_, message_bytes_, outgoing, incoming);
  }

 private:
  size_t message_bytes_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
};

}  // namespace

std::unique_ptr<Connection> ConnectByGrpcLibrary(const Rendezvous& rendezvous, size_t batch_bytes) {
  if (rendezvous.rank == 0) return std::make_unique<GrpcServer>(rendezvous, batch_bytes);
  return std::make_unique<GrpcClient>(rendezvous, batch_bytes);
}

}  // namespace podring::exchange
