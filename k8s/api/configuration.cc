#include "k8s/api/configuration.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <cstdlib>
#include <filesystem>

#include "k8s/api/client.h"
#include "k8s/api/kubeconfig.h"
#include "k8s/api/small_file.h"
#include "k8s/api/syntax.h"

namespace podring::k8s {
namespace {

// The server as every pod is told of it.
std::optional<ServerUrl> InClusterServer() {
  const char* const host = std::getenv("KUBERNETES_SERVICE_HOST");
  const char* const port = std::getenv("KUBERNETES_SERVICE_PORT");
  if (host == nullptr || port == nullptr) return std::nullopt;
  const bool ipv6 = absl::StrContains(host, ':') && *host != '[';
  const absl::StatusOr<ServerUrl> url =
      ServerUrl::Parse(absl::StrCat("https://", ipv6 ? "[" : "", host, ipv6 ? "]:" : ":", port));
  return url.ok() ? std::optional(*url) : std::nullopt;
}

// A proxy outside cannot reach these.
bool IsNear(const ServerUrl& url) {
  return url.IsLoopback() || url == InClusterServer() || url.host == "kubernetes" ||
         url.host == "kubernetes.default" || url.host == "kubernetes.default.svc" ||
         url.host.starts_with("kubernetes.default.svc.");
}

// Where the settings come from that the user left open.
struct Sources {
  std::optional<ServerUrl> server;
  Kubeconfig kubeconfig;
  std::optional<Kubeconfig::Context> context;
  bool in_cluster = false;
};

absl::StatusOr<Sources> FindSources(const Access& access) {
  Sources sources;
  if (!access.server.empty()) {
    ABSL_ASSIGN_OR_RETURN(sources.server, ServerUrl::Parse(access.server));
  }
  ABSL_ASSIGN_OR_RETURN(sources.kubeconfig, Kubeconfig::Load(access.kubeconfig));
  ABSL_ASSIGN_OR_RETURN(sources.context, sources.kubeconfig.Choose(access.context, sources.server));
  sources.in_cluster = !sources.context && !sources.kubeconfig.has_contexts() &&
                       access.kubeconfig.empty() && InClusterServer();
  return sources;
}

std::string ChooseNamespace(const Access& access, const Sources& sources,
                            const std::string& service_account) {
  std::string name = access.name_space;
  if (name.empty() && sources.context) name = sources.context->name_space;
  if (name.empty() && sources.in_cluster) {
    name = ReadSmallFile(service_account + "/namespace").value_or("");
    absl::StripAsciiWhitespace(&name);
  }
  return name.empty() ? "default" : name;
}

absl::StatusOr<Endpoint> ChooseEndpoint(const Access& access, const Sources& sources,
                                        const std::string& service_account) {
  Endpoint endpoint;
  std::string ca_file = access.ca_file;
  if (sources.context) {
    ABSL_ASSIGN_OR_RETURN(endpoint, sources.kubeconfig.EndpointOf(*sources.context,
                                                                  /*with_trust=*/ca_file.empty()));
  } else if (sources.in_cluster) {
    endpoint.url = *InClusterServer();
    const std::string mounted = service_account + "/ca.crt";
    std::error_code ignored;
    if (ca_file.empty() && std::filesystem::exists(mounted, ignored)) ca_file = mounted;
  } else if (!sources.server) {
    const std::string& files = sources.kubeconfig.files();
    return absl::InvalidArgumentError(
        sources.kubeconfig.has_contexts()
            ? absl::StrCat(files, ": no current-context; run kubectl config use-context NAME")
            : absl::StrCat("no cluster is configured", files.empty() ? "" : " in ", files,
                           "; set KUBECONFIG, or give --master k8s://https://HOST:PORT"));
  }
  if (sources.server && *sources.server != endpoint.url) {
    endpoint.url = *sources.server;
    endpoint.tls_server_name.clear();
  }
  if (!ca_file.empty()) {
    ABSL_ASSIGN_OR_RETURN(endpoint.ca_pem, ReadPemFile(ca_file));
  }
  if (!endpoint.proxy && IsNear(endpoint.url)) endpoint.proxy = "";
  return endpoint;
}

absl::StatusOr<User> ChooseUser(const Access& access, const Sources& sources,
                                const Endpoint& endpoint, const std::string& service_account) {
  User user = {.identity = {.token = access.token}, .token_file = access.token_file};
  if (!access.token.empty() && !access.token_file.empty()) {
    return absl::InvalidArgumentError("both a token and a token file are given; keep one");
  }
  if (access.client_certificate_file.empty() != access.client_key_file.empty()) {
    return absl::InvalidArgumentError("a client certificate and its key go together; give both");
  }
  if (!access.client_key_file.empty()) {
    ABSL_ASSIGN_OR_RETURN(user.identity.certificate_pem,
                          ReadPemFile(access.client_certificate_file));
    ABSL_ASSIGN_OR_RETURN(user.identity.key_pem, ReadPemFile(access.client_key_file));
  }
  // Given credentials stand alone, or the server would prefer a kubeconfig's certificate to them.
  if (user.identity != Identity() || !user.token_file.empty()) return user;
  // And only those may cross a network in the clear.
  if (endpoint.url.scheme == "http" && !endpoint.url.IsLoopback()) return user;

  if (sources.context) return sources.kubeconfig.UserOf(*sources.context, endpoint);
  if (sources.in_cluster) {
    const std::string mounted = service_account + "/token";
    std::error_code ignored;
    if (std::filesystem::exists(mounted, ignored)) {
      user.token_file = mounted;
    } else if (endpoint.url.scheme == "https") {
      return absl::InvalidArgumentError(absl::StrCat("this pod has no token at ", mounted,
                                                     "; set automountServiceAccountToken: true"));
    }
  }
  return user;
}

absl::StatusOr<Configuration> Assemble(const Access& access, const std::string& service_account) {
  ABSL_ASSIGN_OR_RETURN(const Sources sources, FindSources(access));
  Configuration result = {.name_space = ChooseNamespace(access, sources, service_account)};
  ABSL_RETURN_IF_ERROR(CheckDnsLabel("the namespace", result.name_space));
  ABSL_ASSIGN_OR_RETURN(result.endpoint, ChooseEndpoint(access, sources, service_account));
  ABSL_ASSIGN_OR_RETURN(result.user, ChooseUser(access, sources, result.endpoint, service_account));
  if (result.user.plugin) result.user.plugin->inherited = access.plugin_environment;
  return result;
}

}  // namespace

absl::StatusOr<Configuration> Configure(const Access& access, const std::string& service_account) {
  absl::StatusOr<Configuration> result = Assemble(access, service_account);
  if (result.ok()) return result;
  return absl::InvalidArgumentError(result.status().message());
}

std::string ConfiguredNamespace(const Access& access) {
  return ChooseNamespace(access, FindSources(access).value_or(Sources()), kServiceAccountFolder);
}

}  // namespace podring::k8s
