#include "k8s/api/exec_plugin.h"

#include <absl/cleanup/cleanup.h>
#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/time/clock.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "k8s/api/json.h"

namespace podring::k8s {
namespace {

constexpr size_t kMaxOutputBytes = 1 << 20;
constexpr int kPollMilliseconds = 10;

absl::Status Failure(const ExecPlugin& plugin, std::string_view complaint) {
  std::string message =
      absl::StrCat("the kubeconfig's exec plugin ", plugin.command.front(), " ", complaint);
  absl::StrReplaceAll({{"\n", " "}}, &message);
  absl::RemoveExtraAsciiWhitespace(&message);
  return absl::UnauthenticatedError(message);
}

std::vector<char*> NullTerminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

absl::StatusOr<pid_t> Spawn(const ExecPlugin& plugin, int output) {
  std::vector<std::string> arguments = plugin.command;
  std::vector<std::string> environment = plugin.inherited.value_or(OwnEnvironment());
  std::erase_if(environment, [&](const std::string& variable) {
    return plugin.environment.contains(variable.substr(0, variable.find('=')));
  });
  for (const auto& [name, value] : plugin.environment) {
    environment.push_back(absl::StrCat(name, "=", value));
  }

  // A child would inherit the signals that this thread blocks.
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  pid_t pid = 0;
  const int error =
      posix_spawnp(&pid, arguments.front().c_str(), &files, &attributes,
                   NullTerminated(arguments).data(), NullTerminated(environment).data());
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  if (error == 0) return pid;
  return Failure(plugin,
                 absl::StrCat("cannot start (", std::generic_category().message(error), "); ",
                              plugin.install_hint.empty() ? "install it, or correct its path"
                                                          : plugin.install_hint));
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
  ABSL_ASSIGN_OR_RETURN(const pid_t pid, Spawn(plugin, ends[1]));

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

std::vector<std::string> OwnEnvironment() {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    variables.emplace_back(*variable);
  }
  return variables;
}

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
