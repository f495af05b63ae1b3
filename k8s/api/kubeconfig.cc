#include "k8s/api/kubeconfig.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <cstdlib>
#include <filesystem>
#include <utility>
#include <vector>

#include "k8s/api/small_file.h"
#include "k8s/api/yaml.h"

namespace podring::k8s {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPemHeader = "-----BEGIN ";

std::string Letters(std::string_view key) {
  std::string letters = absl::AsciiStrToLower(key);
  std::erase_if(letters, [](char c) { return !absl::ascii_isalnum(c); });
  return letters;
}

// Reads the fields of one map, and keeps the first complaint about them in `status`.
class Fields {
 public:
  Fields(const Json& map, std::string file, std::string place, absl::Status& status)
      : map_(map), file_(std::move(file)), place_(std::move(place)), status_(status) {
    if (!map.is_object() && !map.is_null()) Refuse("expected keys and values; check the file");
  }

  void Refuse(std::string_view complaint) {
    status_.Update(absl::InvalidArgumentError(absl::StrCat(file_, ": ", place_, complaint)));
  }

  // Unknown keys belong to newer versions, but a known one in another spelling is a mistake.
  const Json& Value(std::string_view key) {
    for (auto member = map_.begin(); map_.is_object() && member != map_.end(); ++member) {
      if (member.key() != key && Letters(member.key()) == Letters(key)) {
        Refuse(absl::StrCat("unknown key ", absl::CHexEscape(member.key()), "; write ", key));
      }
    }
    return At(map_, {key});
  }

  std::string Text(std::string_view key) {
    const Json& value = Value(key);
    if (value.is_string()) return value.get<std::string>();
    if (!value.is_null()) Refuse(absl::StrCat(key, " is not text; put it in quotes"));
    return "";
  }

  bool Flag(std::string_view key) {
    const Json& value = Value(key);
    if (value.is_boolean()) return value.get<bool>();
    if (!value.is_null()) Refuse(absl::StrCat(key, " must be true or false, without quotes"));
    return false;
  }

  // An array, or null, which also iterates as empty.
  const Json& List(std::string_view key) {
    static const Json absent;
    const Json& value = Value(key);
    if (value.is_array()) return value;
    if (!value.is_null()) Refuse(absl::StrCat(key, " is not a list; start each item with -"));
    return absent;
  }

  Fields Inner(const Json& map, std::string_view key) {
    return {map, file_, absl::StrCat(place_, key, ": "), status_};
  }

  std::string Path(std::string_view key) {
    const std::string path = Text(key);
    std::error_code ignored;
    return path.empty() ? "" : fs::absolute(fs::path(file_).parent_path() / path, ignored).string();
  }

  // From KEY-data, or the file that KEY names.
  std::string Pem(const std::string& key) {
    const std::string path = Path(key);
    const std::string data = Text(key + "-data");
    std::string pem;
    if (!path.empty() && !data.empty()) {
      Refuse(absl::StrCat("has both ", key, " and ", key, "-data; keep one"));
    } else if (!path.empty()) {
      const absl::StatusOr<std::string> read = ReadPemFile(path);
      if (read.ok()) return *read;
      Refuse(absl::StrCat(key, " ", read.status().message()));
    } else if (!data.empty() &&
               !(absl::Base64Unescape(data, &pem) && absl::StrContains(pem, kPemHeader))) {
      Refuse(absl::StrCat(key, "-data is not PEM in base64; get the kubeconfig again"));
    }
    return pem;
  }

 private:
  const Json& map_;
  const std::string file_;
  const std::string place_;
  absl::Status& status_;
};

std::vector<std::string> DefaultFiles() {
  if (const char* const list = std::getenv("KUBECONFIG"); list != nullptr && *list != '\0') {
    return absl::StrSplit(list, ':', absl::SkipEmpty());
  }
  const char* const home = std::getenv("HOME");
  if (home == nullptr) return {};
  return {fs::path(home) / ".kube/config"};
}

// For a plugin that asks for it.
Json ClusterInfo(const Endpoint& endpoint, const Json& cluster) {
  Json info = {{"server", endpoint.url.ToString()}};
  if (!endpoint.ca_pem.empty()) {
    info["certificate-authority-data"] = absl::Base64Escape(endpoint.ca_pem);
  }
  for (const char* key : {"tls-server-name", "insecure-skip-tls-verify", "proxy-url"}) {
    if (cluster.contains(key)) info[key] = cluster[key];
  }
  for (const Json& extension : At(cluster, {"extensions"})) {
    if (TextAt(extension, {"name"}) == "client.authentication.k8s.io/exec") {
      info["config"] = At(extension, {"extension"});
    }
  }
  return info;
}

ExecPlugin ReadPlugin(Fields exec, const Json& cluster_info) {
  ExecPlugin plugin = {.api_version = exec.Text("apiVersion"),
                       .install_hint = exec.Text("installHint")};
  if (plugin.api_version != "client.authentication.k8s.io/v1" &&
      plugin.api_version != "client.authentication.k8s.io/v1beta1") {
    exec.Refuse("apiVersion must be client.authentication.k8s.io/v1 or v1beta1; log in again");
  }
  if (exec.Text("interactiveMode") == "Always") {
    exec.Refuse("interactiveMode Always is not supported; use IfAvailable, or a token");
  }
  const std::string program = exec.Text("command");
  if (program.empty()) exec.Refuse("command is missing; name the plugin");
  plugin.command = {absl::StrContains(program, '/') ? exec.Path("command") : program};
  for (const Json& argument : exec.List("args")) {
    if (argument.is_string()) {
      plugin.command.push_back(argument.get<std::string>());
    } else {
      exec.Refuse("an item of args is not text; put it in quotes");
    }
  }
  for (const Json& item : exec.List("env")) {
    Fields variable = exec.Inner(item, "env");
    const std::string name = variable.Text("name");
    if (name.empty()) variable.Refuse("an item has no name; give name and value");
    plugin.environment[name] = variable.Text("value");
  }
  Json input = {{"apiVersion", plugin.api_version},
                {"kind", "ExecCredential"},
                {"spec", {{"interactive", false}}}};
  if (exec.Flag("provideClusterInfo")) input["spec"]["cluster"] = cluster_info;
  plugin.environment["KUBERNETES_EXEC_INFO"] =
      input.dump(-1, ' ', false, Json::error_handler_t::replace);
  return plugin;
}

void RefuseUnsupported(Fields& user) {
  constexpr std::string_view kImpersonation = "impersonation";
  constexpr std::string_view kBasic = "basic authentication";
  constexpr std::pair<std::string_view, std::string_view> kUnsupported[] = {
      {"as", kImpersonation},
      {"as-uid", kImpersonation},
      {"as-groups", kImpersonation},
      {"as-user-extra", kImpersonation},
      {"username", kBasic},
      {"password", kBasic},
      {"auth-provider", "a built-in login"}};
  for (const auto& [key, feature] : kUnsupported) {
    if (const Json& value = user.Value(key);
        value.is_string() ? !user.Text(key).empty() : !value.empty()) {
      user.Refuse(absl::StrCat(key, " (", feature,
                               ") is not supported; use a token, a certificate or an exec plugin"));
    }
  }
}

std::string Place(std::string_view kind, std::string_view name) {
  return absl::StrCat(kind, " \"", absl::Utf8SafeCHexEscape(name), "\": ");
}

}  // namespace

absl::StatusOr<std::string> ReadPemFile(const std::string& path) {
  absl::StatusOr<std::string> pem = ReadSmallFile(path);
  if (!pem.ok() || absl::StrContains(*pem, kPemHeader)) return pem;
  return absl::InvalidArgumentError(
      absl::StrCat(path, ": not PEM; give a file with a -----BEGIN line"));
}

absl::StatusOr<Kubeconfig> Kubeconfig::Load(const std::string& file) {
  const std::vector<std::string> files = file.empty() ? DefaultFiles() : std::vector{file};
  Kubeconfig config;
  config.files_ = absl::StrJoin(files, ", ");
  for (const std::string& path : files) {
    std::error_code ignored;
    if (file.empty() && !fs::exists(path, ignored)) continue;
    ABSL_RETURN_IF_ERROR(config.Merge(path));
  }
  return config;
}

absl::Status Kubeconfig::Merge(const std::string& file) {
  ABSL_ASSIGN_OR_RETURN(const Json document, ReadYamlFile(file));
  absl::Status status;
  Fields top(document, file, "", status);
  if (const std::string kind = top.Text("kind"); !kind.empty() && kind != "Config") {
    top.Refuse("kind is not Config; give a kubeconfig");
  }
  const std::string current = top.Text("current-context");
  if (current_context_.empty()) current_context_ = current;

  const auto merge = [&](const std::string& kind, Entries& merged) {
    Entries entries;
    for (const Json& item : top.List(kind + "s")) {
      Fields fields = top.Inner(item, kind + "s");
      const std::string name = fields.Text("name");
      if (!entries.emplace(name, Entry{fields.Value(kind), file}).second) {
        top.Refuse(absl::StrCat(Place(kind, name), "defined twice; keep one"));
      }
      if (item.size() > 1 && !item.contains(kind)) {
        top.Refuse(absl::StrCat(Place(kind, name), "indent its settings under \"", kind, ":\""));
      }
    }
    merged.merge(entries);  // The first file to define a name wins.
  };
  merge("cluster", clusters_);
  merge("context", contexts_);
  merge("user", users_);
  return status;
}

absl::StatusOr<Kubeconfig::Entry> Kubeconfig::Find(const Entries& entries, const std::string& kind,
                                                   const std::string& name) const {
  if (const auto found = entries.find(name); found != entries.end()) return found->second;
  return absl::InvalidArgumentError(absl::StrCat(
      files_, ": ", Place(kind, name), "not defined; see kubectl config get-", kind, "s"));
}

bool Kubeconfig::HasServer(const std::string& context, const ServerUrl& server) const {
  const auto found = contexts_.find(context);
  if (found == contexts_.end()) return false;
  const auto cluster = clusters_.find(TextAt(found->second.fields, {"cluster"}));
  if (cluster == clusters_.end()) return false;
  const auto url = ServerUrl::Parse(TextAt(cluster->second.fields, {"server"}));
  return url.ok() && *url == server;
}

absl::StatusOr<std::optional<Kubeconfig::Context>> Kubeconfig::Choose(
    const std::string& name, const std::optional<ServerUrl>& server) const {
  std::string chosen = name.empty() ? current_context_ : name;
  if (name.empty() && server && !HasServer(chosen, *server)) {
    for (const auto& [other, entry] : contexts_) {
      if (!HasServer(other, *server)) continue;
      chosen = other;
      break;
    }
  }
  if (chosen.empty()) return std::nullopt;
  ABSL_ASSIGN_OR_RETURN(const Entry entry, Find(contexts_, "context", chosen));
  absl::Status status;
  Fields fields(entry.fields, entry.file, Place("context", chosen), status);
  Context context = {.cluster = fields.Text("cluster"),
                     .user = fields.Text("user"),
                     .name_space = fields.Text("namespace")};
  ABSL_RETURN_IF_ERROR(status);
  return context;
}

absl::StatusOr<Endpoint> Kubeconfig::EndpointOf(const Context& context, bool with_trust) const {
  ABSL_ASSIGN_OR_RETURN(const Entry entry, Find(clusters_, "cluster", context.cluster));
  absl::Status status;
  Fields cluster(entry.fields, entry.file, Place("cluster", context.cluster), status);
  Endpoint endpoint = {.tls_server_name = cluster.Text("tls-server-name")};
  if (const absl::StatusOr<ServerUrl> url = ServerUrl::Parse(cluster.Text("server")); url.ok()) {
    endpoint.url = *url;
  } else {
    cluster.Refuse(url.status().message());
  }
  if (std::string proxy = cluster.Text("proxy-url"); !proxy.empty()) {
    endpoint.proxy = std::move(proxy);
  }
  if (with_trust) {
    endpoint.ca_pem = cluster.Pem("certificate-authority");
    endpoint.skip_verification = cluster.Flag("insecure-skip-tls-verify");
    if (endpoint.skip_verification && !endpoint.ca_pem.empty()) {
      cluster.Refuse("has both insecure-skip-tls-verify and a certificate-authority; keep one");
    }
  }
  ABSL_RETURN_IF_ERROR(status);
  return endpoint;
}

absl::StatusOr<User> Kubeconfig::UserOf(const Context& context, const Endpoint& endpoint) const {
  if (context.user.empty()) return User();
  ABSL_ASSIGN_OR_RETURN(const Entry entry, Find(users_, "user", context.user));
  ABSL_ASSIGN_OR_RETURN(const Entry cluster, Find(clusters_, "cluster", context.cluster));
  absl::Status status;
  Fields fields(entry.fields, entry.file, Place("user", context.user), status);
  RefuseUnsupported(fields);
  User user = {.identity = {.token = fields.Text("token"),
                            .certificate_pem = fields.Pem("client-certificate"),
                            .key_pem = fields.Pem("client-key")},
               .token_file = fields.Path("tokenFile")};
  if (user.identity.certificate_pem.empty() != user.identity.key_pem.empty()) {
    fields.Refuse("has only one of client-certificate and client-key; give both");
  }
  // As in kubectl, a plugin is the last resort.
  const Json& exec = fields.Value("exec");
  if (!exec.is_null() && user.identity == Identity() && user.token_file.empty()) {
    user.plugin = ReadPlugin(fields.Inner(exec, "exec"), ClusterInfo(endpoint, cluster.fields));
  }
  ABSL_RETURN_IF_ERROR(status);
  return user;
}

}  // namespace podring::k8s
