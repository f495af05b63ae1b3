#include "common/rpc/rpc.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <openssl/crypto.h>

#include <array>
#include <cstdint>
#include <limits>
#include <utility>

#include "common/rpc/credentials.h"

namespace podring {
namespace {

// gRPC's threads outlive its last object, and corrupt the heap if they end while OpenSSL cleans up
// at exit. Only OpenSSL's first caller can turn that off, so this runs before main.
[[maybe_unused]] const int kKeepOpenSsl = OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);

std::array<std::pair<const char*, int>, 8> SharedArguments(absl::Duration silence) {
  const auto quarter_ms = static_cast<int>(absl::ToInt64Milliseconds(silence / 4));
  return {{
      {GRPC_ARG_KEEPALIVE_TIME_MS, quarter_ms},
      {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 3 * quarter_ms},
      {"grpc.http2.ping_timeout_ms", 3 * quarter_ms},
      {GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1},
      {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
      // Or a server would hang up on "too many pings".
      {GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0},
      {GRPC_ARG_ENABLE_CHANNELZ, 0},
      // A model's state travels as one message; models/graph/model.h bounds its size.
      {GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, std::numeric_limits<int>::max()},
  }};
}

}  // namespace

std::string JoinHostPort(std::string_view host, int port) {
  const bool bare_ipv6 = absl::StrContains(host, ':') && !host.starts_with('[');
  return bare_ipv6 ? absl::StrCat("[", host, "]:", port) : absl::StrCat(host, ":", port);
}

std::shared_ptr<grpc::Channel> Dial(const std::string& address, const std::string& credentials,
                                    absl::Duration silence) {
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : SharedArguments(silence)) arguments.SetInt(name, value);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // Retries would keep a copy of everything that a stream has sent.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // A driver's address may begin to work at any moment, as its Service comes up.
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1'000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1'000);
  arguments.SetSslTargetNameOverride(kCertificateName);
  // Given roots of its own, gRPC does not read the system's.
  const grpc::SslCredentialsOptions tls = {
      .pem_root_certs = credentials, .pem_private_key = credentials, .pem_cert_chain = credentials};
  return grpc::CreateCustomChannel("dns:///" + address, grpc::SslCredentials(tls), arguments);
}

absl::StatusOr<Listener> Listen(grpc::ServerBuilder& builder, std::string_view host, int port,
                                const std::string& credentials, absl::Duration silence) {
  for (const auto& [name, value] : SharedArguments(silence))
    builder.AddChannelArgument(name, value);
  // Otherwise another server can bind the same port and take some of the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  grpc::SslServerCredentialsOptions tls(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = credentials;
  tls.pem_key_cert_pairs.push_back({.private_key = credentials, .cert_chain = credentials});

  const std::string address = JoinHostPort(host, port);
  Listener listener;
  // gRPC would wrap a larger port around.
  if (std::in_range<uint16_t>(port)) {
    builder.AddListeningPort(address, grpc::SslServerCredentials(tls), &listener.port);
    listener.server = builder.BuildAndStart();
  }
  if (listener.server != nullptr && listener.port != 0) return listener;
  return absl::InvalidArgumentError(
      port == 0 ? absl::StrCat("cannot listen on '", host, "': it is no address of this machine")
                : absl::StrCat("cannot listen on ", address, ": the port is taken or not allowed, ",
                               "or the host is no address of this machine"));
}

}  // namespace podring
