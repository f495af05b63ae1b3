#include "common/rpc.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>

#include <array>
#include <limits>
#include <utility>

namespace podring {
namespace {

constexpr const char* kTokenHeader = "podring-token";

// Both ends must agree on the keepalive settings, or the server hangs up on "too many pings".
constexpr std::array<std::pair<const char*, int>, 7> kSharedArguments = {{
    {GRPC_ARG_KEEPALIVE_TIME_MS, 5'000},
    {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 15'000},
    {"grpc.http2.ping_timeout_ms", 15'000},
    {GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1},
    {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
    {GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1'000},
    // A model's state travels as one message; models/model.h bounds its size.
    {GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, std::numeric_limits<int>::max()},
}};

}  // namespace

absl::StatusOr<std::string> NewJobToken() {
  std::string secret(24, '\0');
  if (RAND_bytes(reinterpret_cast<unsigned char*>(secret.data()),
                 static_cast<int>(secret.size())) != 1) {
    return absl::InternalError("the system gave no random bytes for the job's token");
  }
  return absl::BytesToHexString(secret);
}

void AttachToken(const std::string& token, grpc::ClientContext& call) {
  call.AddMetadata(kTokenHeader, token);
}

bool HasToken(const std::string& token, const grpc::ServerContextBase& call) {
  const auto header = call.client_metadata().find(kTokenHeader);
  return header != call.client_metadata().end() && header->second.size() == token.size() &&
         CRYPTO_memcmp(header->second.data(), token.data(), token.size()) == 0;
}

std::shared_ptr<grpc::Channel> Dial(const std::string& address) {
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : kSharedArguments) arguments.SetInt(name, value);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // Retries would keep a copy of everything that a stream has sent.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
}

absl::StatusOr<Listener> Listen(grpc::ServerBuilder& builder, const std::string& host) {
  for (const auto& [name, value] : kSharedArguments) builder.AddChannelArgument(name, value);
  // Otherwise another server can bind the same port and take some of the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  int port = 0;
  builder.AddListeningPort(absl::StrCat(host, ":0"), grpc::InsecureServerCredentials(), &port);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr || port == 0) {
    return absl::InternalError(absl::StrCat("cannot listen on ", host));
  }
  return Listener{.server = std::move(server), .address = absl::StrCat(host, ":", port)};
}

}  // namespace podring
