// Channels and servers as every podring connection needs them. All use mutual TLS with the job's
// credentials (common/rpc/credentials.h), so a stranger gets no further than the handshake.
#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>

#include <memory>
#include <string>
#include <string_view>

namespace podring {

// Where an executor in a pod listens for its peers, so that a NetworkPolicy can name it.
inline constexpr int kExecutorPort = 7079;

// The driver hands the job's credentials to executors in this variable, never in an argument.
inline constexpr const char* kCredentialsVariable = "PODRING_JOB_CREDENTIALS";

// How long an executor outlasts a silent driver, unless its --driver-silence says otherwise.
inline constexpr int kDriverSilenceSeconds = 20;

// Ends the message about executors that cannot connect to each other.
inline constexpr std::string_view kBlockedPeersAdvice =
    "check that no NetworkPolicy or firewall blocks TCP between the job's executors";

// HOST:PORT, with an IPv6 host in brackets.
std::string JoinHostPort(std::string_view host, int port);

// A channel with its own connection, which ignores proxies. Here and in Listen, a connection ends
// once its peer has been frozen or cut off for about `silence`.
std::shared_ptr<grpc::Channel> Dial(const std::string& address, const std::string& credentials,
                                    absl::Duration silence);

struct Listener {
  std::unique_ptr<grpc::Server> server;
  int port = 0;
};

// Starts the services registered with `builder`. Port 0 stands for any free one.
// INVALID_ARGUMENT if the port is taken or the host is not this machine.
absl::StatusOr<Listener> Listen(grpc::ServerBuilder& builder, std::string_view host, int port,
                                const std::string& credentials, absl::Duration silence);

}  // namespace podring
