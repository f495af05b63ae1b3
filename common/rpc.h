// Channels and servers as every podring connection needs them.
#pragma once

#include <absl/status/statusor.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>

#include <memory>
#include <string>

namespace podring {

// The driver hands the job's token to executors in this variable, never in an argument.
inline constexpr const char* kTokenVariable = "PODRING_JOB_TOKEN";

// A fresh secret that every call within one job must carry.
absl::StatusOr<std::string> NewJobToken();
void AttachToken(const std::string& token, grpc::ClientContext& call);
bool HasToken(const std::string& token, const grpc::ServerContextBase& call);

// A channel with its own connection, which ignores proxies and notices a frozen peer.
std::shared_ptr<grpc::Channel> Dial(const std::string& address);

struct Listener {
  std::unique_ptr<grpc::Server> server;
  std::string address;  // HOST:PORT
};

// Starts the services registered with `builder` on a free port of `host`.
absl::StatusOr<Listener> Listen(grpc::ServerBuilder& builder, const std::string& host);

}  // namespace podring
