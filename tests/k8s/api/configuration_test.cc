#include "k8s/api/configuration.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <csignal>
#include <thread>

#include "k8s/api/client.h"
#include "k8s/api/credentials.h"
#include "k8s/api/exec_plugin.h"
#include "tests/k8s/api/support.h"

namespace podring::k8s {
namespace {

using testing::HasSubstr;

std::string Pem(const std::string& label) { return "-----BEGIN " + label + "-----\n"; }

// One context, in which everything is called `name`.
std::string Config(const std::string& name, const std::string& cluster, const std::string& user) {
  return absl::StrCat("current-context: ", name, "\nclusters: [{name: ", name, ", cluster: {",
                      cluster, "}}]\nusers: [{name: ", name, ", user: {", user,
                      "}}]\ncontexts: [{name: ", name, ", context: {cluster: ", name,
                      ", user: ", name, ", namespace: ", name, "}}]\n");
}

class ConfigurationTest : public HomeTest {
 protected:
  std::string Resolved(const Access& access = {}) const {
    const absl::StatusOr<Configuration> result = Configure(access, home_);
    if (!result.ok()) return result.status().ToString();
    return absl::StrCat(result->endpoint.url.ToString(), " ", result->name_space, " ",
                        result->user.identity.token);
  }

  void ListTwoFiles() const {
    const std::string list = absl::StrCat(
        ":", home_, "/absent:", Write("a", Config("a", "server: a.example", "token: A")),
        "::", Write("b", Config("b", "server: 'https://b.example/'", "token: B")), ":",
        Write("c", Config("a", "server: c.example", "token: C")));
    setenv("KUBECONFIG", list.c_str(), 1);
  }
};

TEST_F(ConfigurationTest, AnExplicitFileBeatsTheListWhichBeatsHome) {
  EXPECT_THAT(Resolved(), HasSubstr("no cluster is configured in " + home_));
  EXPECT_EQ(ConfiguredNamespace({}), "default");
  const std::string file = Write(".kube/config", Config("h", "server: h.example", "token: H"));
  EXPECT_EQ(Resolved(), "https://h.example:443 h H");
  ListTwoFiles();
  EXPECT_EQ(Resolved(), "https://a.example:443 a A");
  EXPECT_EQ(Resolved({.context = "b", .name_space = "z"}), "https://b.example:443 z B");
  EXPECT_EQ(Resolved({.kubeconfig = file}), "https://h.example:443 h H");
  EXPECT_THAT(Resolved({.kubeconfig = file, .context = "b"}), HasSubstr("\"b\": not defined"));
  EXPECT_THAT(Resolved({.kubeconfig = home_ + "/absent"}), HasSubstr("absent: no such file"));
}

TEST_F(ConfigurationTest, AServerChoosesItsContext) {
  ListTwoFiles();
  EXPECT_EQ(Resolved({.server = "https://B.example:443"}), "https://b.example:443 b B");
  EXPECT_EQ(ConfiguredNamespace({.server = "b.example"}), "b");
  EXPECT_EQ(Resolved({.server = "b.example", .context = "a"}), "https://b.example:443 a A");
  EXPECT_EQ(Resolved({.server = "z.example:1"}), "https://z.example:1 a A");
  EXPECT_EQ(Resolved({.server = "http://z.example"}), "http://z.example:80 a ");
}

TEST_F(ConfigurationTest, PathsAreRelativeToTheirFileAndGivenCredentialsStandAlone) {
  Write(".kube/pki/ca", Pem("CA"));
  Write(".kube/key", Pem("KEY"));
  Write(".kube/config",
        Config("a", "server: a.example, certificate-authority: pki/ca, tls-server-name: t.example",
               "tokenFile: token, client-key: key, client-certificate-data: " +
                   absl::Base64Escape(Pem("ME"))));
  Configuration result = Configure({}).value();
  EXPECT_EQ(result.endpoint.ca_pem, Pem("CA"));
  EXPECT_EQ(result.endpoint.tls_server_name, "t.example");
  EXPECT_EQ(result.endpoint.proxy, std::nullopt);
  EXPECT_EQ(result.user.identity, (Identity{"", Pem("ME"), Pem("KEY")}));
  EXPECT_EQ(result.user.token_file, home_ + "/.kube/token");

  result = Configure({.ca_file = Write("mine", Pem("MINE")), .token = "T"}).value();
  EXPECT_EQ(result.endpoint.ca_pem, Pem("MINE"));
  EXPECT_EQ(result.user.identity, Identity{"T"});
  EXPECT_EQ(result.user.token_file, "");
}

TEST_F(ConfigurationTest, APodUsesItsServiceAccount) {
  setenv("KUBERNETES_SERVICE_HOST", "fd00::1", 1);
  setenv("KUBERNETES_SERVICE_PORT", "443", 1);
  EXPECT_THAT(Resolved(), HasSubstr("automountServiceAccountToken"));
  Write("namespace", "team\n");
  Write("ca.crt", Pem("CA"));
  const std::string token_file = Write("token", "T");
  EXPECT_EQ(Resolved(), "https://[fd00::1]:443 team ");
  for (const char* server : {"", "https://kubernetes.default.svc"}) {
    const Configuration result = Configure({.server = server}, home_).value();
    EXPECT_EQ(result.user.token_file, token_file);
    EXPECT_EQ(result.endpoint.ca_pem, Pem("CA"));
    EXPECT_EQ(result.endpoint.proxy, "");
  }
}

TEST_F(ConfigurationTest, RefusesWhatItWouldOtherwiseIgnore) {
  const std::string server = "server: a.example";
  const std::pair<std::string, std::string> cases[] = {
      {Config("a", server, "auth-provider: {name: oidc}"), "auth-provider"},
      {Config("a", server, "username: u, password: SECRET"), "basic authentication"},
      {Config("a", server, "as: admin"), "impersonation"},
      {Config("a", server, "Token: SECRET"), "unknown key Token; write token"},
      {Config("a", server, "token: 1"), "token is not text"},
      {Config("a", server, "token: \"SECRET\\r\\nX: 1\""), "one word"},
      {Config("a", server, "tokenFile: absent"), "absent: no such file"},
      {Config("a", server, "client-key-data: SECRET"), "client-key-data is not PEM"},
      {Config("a", server, "exec: {command: c, apiVersion: v1alpha1}"), "apiVersion"},
      {Config("a", server + ", insecure-skip-tls-verify: 'true'", ""), "true or false"},
      {Config("a", "server: 'https://u:SECRET@a.example'", ""), "address is wrong"},
      {Config("a", "server: 'ftp://a.example'", ""), "not HTTP"},
      {Config("a", "", ""), "address is wrong"},
      {Config("A_", server, ""), "the namespace must be"},
      {"contexts: [{name: a}]", "no current-context"},
      {"users: [{name: a}, {name: a}]", "defined twice"},
      {"users: [{name: a, token: SECRET}]", "indent"},
      {"users: {name: a}", "not a list"},
      {"kind: Pod", "not Config"},
      {"SECRET", "expected keys"}};
  for (const auto& [text, cause] : cases) {
    const absl::Status status = Client::Create({.kubeconfig = Write("config", text)}).status();
    EXPECT_THAT(status, Refused(cause)) << text;
    EXPECT_THAT(status.message(), testing::Not(HasSubstr("SECRET")));
  }
}

TEST_F(ConfigurationTest, ATokenFileIsReadAgainAndOutlastsAGap) {
  const User user = {.token_file = Write("token", "old\r\n")};
  Credentials patient(user);
  Credentials eager(user, absl::ZeroDuration());
  EXPECT_EQ(patient.Current({})->token, "old");
  EXPECT_EQ(eager.Current({})->token, "old");
  Write("token", "");
  EXPECT_EQ(eager.Current({})->token, "old");
  Write("token", "new");
  EXPECT_EQ(eager.Current({})->token, "new");
  EXPECT_EQ(patient.Current({})->token, "old");
}

class PluginTest : public HomeTest {
 protected:
  User Plugin(const std::string& script, const std::string& settings = "") const {
    Write("bin/login", "#!/bin/sh\ncd\n" + script);
    Write("config", Config("a", "server: a.example",
                           absl::StrCat("exec: {command: bin/login, apiVersion: ", kVersion, ", ",
                                        settings, "}")));
    return Configure({.kubeconfig = home_ + "/config"}).value().user;
  }

  static std::string Print(const std::string& status) {
    return absl::StrCat("cat <<END\n{\"kind\": \"ExecCredential\", \"apiVersion\": \"", kVersion,
                        "\", \"status\": {", status, "}}\nEND\n");
  }

  static constexpr std::string_view kVersion = "client.authentication.k8s.io/v1beta1";
};

TEST_F(PluginTest, GetsItsArgumentsAndEnvironmentAsText) {
  const User user = Plugin("printf %s \"$KUBERNETES_EXEC_INFO\" > input\n" +
                               Print(R"("clientCertificateData": "$1", "clientKeyData": "$WORD")"),
                           "args: ['$(id); a'], env: [{name: WORD, value: '$HOME'}], "
                           "provideClusterInfo: true");
  EXPECT_EQ(RunPlugin(*user.plugin, {}).value().identity, (Identity{"", "$(id); a", "$HOME"}));
  const Json input = Json::parse(std::ifstream(home_ + "/input"));
  EXPECT_EQ(TextAt(input, {"apiVersion"}), kVersion);
  EXPECT_EQ(TextAt(input, {"spec", "cluster", "server"}), "https://a.example:443");
}

TEST_F(PluginTest, RunsAgainOnlyAfterExpiryOrRejection) {
  Credentials lasting(Plugin(Print(R"("token": "$$")")));
  const Identity first = lasting.Current({}).value();
  EXPECT_EQ(lasting.Current({}).value(), first);
  lasting.Reject(first);
  EXPECT_NE(lasting.Current({}).value(), first);

  Credentials brief(
      Plugin(Print(R"("token": "$$", "expirationTimestamp": "2001-01-01T00:00:00Z")")));
  EXPECT_NE(brief.Current({}).value(), brief.Current({}).value());
}

TEST_F(PluginTest, DoesNotInheritBlockedSignals) {
  // Not a script, since a shell may clear the mask itself.
  const ExecPlugin plugin = {.command = {"grep", "-q", "^SigBlk:\\s0*$", "/proc/self/status"}};
  std::jthread([&] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    EXPECT_THAT(RunPlugin(plugin, {}).status().message(), HasSubstr("did not print"));
  });
}

TEST_F(PluginTest, SaysHowItFailed) {
  constexpr auto kCode = absl::StatusCode::kUnauthenticated;
  const std::pair<std::string, std::string> cases[] = {{"exit 3", "exited with status 3"},
                                                       {"echo hello", "did not print"},
                                                       {Print(""), "neither a token"},
                                                       {"exec yes", "more than 1 MiB"}};
  for (const auto& [script, cause] : cases) {
    EXPECT_THAT(RunPlugin(*Plugin(script).plugin, {}).status(), Fails(kCode, cause));
  }
  const ExecPlugin slow = *Plugin("exec sleep 100", R"(installHint: "Get it\nthere")").plugin;
  EXPECT_THAT(RunPlugin(slow, {}, absl::Milliseconds(50)).status(), Fails(kCode, "did not finish"));
  std::stop_source stop;
  stop.request_stop();
  EXPECT_TRUE(absl::IsCancelled(RunPlugin(slow, stop.get_token()).status()));
  std::filesystem::remove(slow.command.front());
  EXPECT_THAT(RunPlugin(slow, {}).status(), Fails(kCode, "Get it there"));
}

}  // namespace
}  // namespace podring::k8s
