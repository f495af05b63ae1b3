#include "k8s/api/exec_plugin.h"

#include <absl/cleanup/cleanup.h>
#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/time/clock.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>

#include "common/os/subprocess.h"
#include "k8s/api/json.h"

namespace podring::k8s {
namespace {

constexpr size_t kMaxOutputBytes = 1 << 20;
constexpr int kPollMilliseconds = 10;

absl::Status Unauthenticated(std::string message) {
  absl::StrReplaceAll({{"\n", " "}}, &message);
  absl::RemoveExtraAsciiWhitespace(&message);
  return absl::UnauthenticatedError(message);
}

absl::Status Failure(const ExecPlugin& plugin, std::string_view complaint) {
  return Unauthenticated(
      absl::StrCat("the kubeconfig's exec plugin ", plugin.command.front(), " ", complaint));
}

absl::StatusOr<pid_t> Start(const ExecPlugin& plugin, int output) {
  const Environment inherited = plugin.inherited.value_or(OwnEnvironment());
  absl::StatusOr<pid_t> pid = Spawn(
      plugin.command, {.environment = Overridden(inherited, plugin.environment), .output = output});
  if (pid.ok()) return pid;
  const std::string_view fix = plugin.install_hint.empty()
                                   ? std::string_view("install it, or correct its path")
                                   : plugin.install_hint;
  return Unauthenticated(
      absl::StrCat("the kubeconfig's exec plugin fails (", pid.status().message(), "); ", fix));
}

// Takes what is there to read, after waiting a moment for it.
bool ReadSome(int descriptor, std::string& output) {
  pollfd readable = {.fd = descriptor, .events = POLLIN};
  if (poll(&readable, 1, kPollMilliseconds) <= 0) return false;
  std::array<char, 1 << 16> piece{};
  const ssize_t size = read(descriptor, piece.data(), piece.size());
  if (size > 0) output.append(piece.data(), size);
  return size > 0;
}

// Waits for the plugin's exit and not for the end of its output, which a browser that it opened
// may hold for much longer.
absl::StatusOr<std::string> Capture(const ExecPlugin& plugin, const std::stop_token& stop,
                                    absl::Duration timeout) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot make a pipe");
  const absl::Cleanup close_pipe = [&] {
    for (const int end : ends) close(end);
  };
  ABSL_ASSIGN_OR_RETURN(const pid_t pid, Start(plugin, ends[1]));

  const absl::Time deadline = absl::Now() + timeout;
  std::string output;
  int ending = 0;
  bool running = true;
  const absl::Cleanup end_plugin = [&] {
    if (running && kill(pid, SIGKILL) == 0) waitpid(pid, nullptr, 0);
  };
  while (ReadSome(ends[0], output) || running) {
    if (stop.stop_requested()) return absl::CancelledError("cancelled");
    if (output.size() > kMaxOutputBytes) {
      return Failure(plugin, "printed more than 1 MiB; check its command and args");
    }
    if (absl::Now() > deadline) {
      return Failure(plugin, absl::StrCat("did not finish in ", absl::FormatDuration(timeout),
                                          "; log in with kubectl first"));
    }
    running = running && waitpid(pid, &ending, WNOHANG) == 0;
  }
  if (ending == 0) return output;
  return Failure(plugin, absl::StrCat(WIFEXITED(ending) ? "exited with status " : "died of signal ",
                                      WIFEXITED(ending) ? WEXITSTATUS(ending) : WTERMSIG(ending),
                                      "; log in with kubectl first"));
}

}  // namespace

absl::StatusOr<IssuedIdentity> RunPlugin(const ExecPlugin& plugin, const std::stop_token& stop,
                                         absl::Duration timeout) {
  ABSL_ASSIGN_OR_RETURN(const std::string output, Capture(plugin, stop, timeout));
  const Json reply = Json::parse(output, nullptr, /*allow_exceptions=*/false);
  if (TextAt(reply, {"kind"}) != "ExecCredential" ||
      TextAt(reply, {"apiVersion"}) != plugin.api_version) {
    return Failure(plugin, absl::StrCat("did not print an ExecCredential of ", plugin.api_version,
                                        "; check its args and apiVersion"));
  }
  IssuedIdentity issued = {
      .identity = {.token = TextAt(reply, {"status", "token"}),
                   .certificate_pem = TextAt(reply, {"status", "clientCertificateData"}),
                   .key_pem = TextAt(reply, {"status", "clientKeyData"})}};
  const Identity& identity = issued.identity;
  if (identity == Identity() || identity.certificate_pem.empty() != identity.key_pem.empty()) {
    return Failure(plugin, "gave neither a token nor a certificate with its key; log in again");
  }
  const std::string expiry = TextAt(reply, {"status", "expirationTimestamp"});
  if (!expiry.empty() && !absl::ParseTime(absl::RFC3339_full, expiry, &issued.expiry, nullptr)) {
    return Failure(plugin, "gave an expirationTimestamp that is not RFC 3339; update it");
  }
  return issued;
}

}  // namespace podring::k8s
