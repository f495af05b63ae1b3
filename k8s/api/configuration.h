// Which server to call, and as whom.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "k8s/api/access.h"
#include "k8s/api/url.h"

namespace podring::k8s {

struct Endpoint {
  ServerUrl url;
  std::string ca_pem;  // Empty for the system's authorities.
  bool skip_verification = false;
  std::string tls_server_name;
  std::optional<std::string> proxy;  // Empty for none. If unset, the environment decides.
};

// What one request presents.
struct Identity {
  bool operator==(const Identity&) const = default;

  std::string token;
  std::string certificate_pem;
  std::string key_pem;
};

struct ExecPlugin {
  std::vector<std::string> command;
  std::map<std::string, std::string> environment;  // Includes KUBERNETES_EXEC_INFO.
  std::string api_version;
  std::string install_hint;
  std::optional<std::vector<std::string>> inherited;  // In place of this process's environment.
};

struct User {
  Identity identity;
  std::string token_file;  // Replaces the identity's token.
  std::optional<ExecPlugin> plugin;
};

struct Configuration {
  Endpoint endpoint;
  User user;
  std::string name_space;
};

inline constexpr char kServiceAccountFolder[] = "/var/run/secrets/kubernetes.io/serviceaccount";

// Fills in what `access` leaves open. Every error is INVALID_ARGUMENT.
absl::StatusOr<Configuration> Configure(const Access& access,
                                        const std::string& service_account = kServiceAccountFolder);

}  // namespace podring::k8s
