#include "common/os/subprocess.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <system_error>

namespace podring {
namespace {

std::vector<char*> NullTerminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

}  // namespace

Exit ExitedWith(int status) {
  return {.status = status, .description = absl::StrCat("exited with status ", status)};
}

Exit KilledBy(int signal) {
  return {
      .signal = signal,
      .description = absl::StrCat("was killed by signal ", signal, " (", strsignal(signal), ")")};
}

Environment OwnEnvironment() {
  Environment variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    variables.emplace_back(*variable);
  }
  return variables;
}

Environment Overridden(Environment base, const std::map<std::string, std::string>& variables) {
  std::erase_if(base, [&](const std::string& variable) {
    return variables.contains(variable.substr(0, variable.find('=')));
  });
  for (const auto& [name, value] : variables) base.push_back(absl::StrCat(name, "=", value));
  return base;
}

absl::StatusOr<pid_t> Spawn(std::vector<std::string> arguments, SpawnOptions options) {
  // A child would inherit the signals that this thread blocks.
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  if (options.output) {
    posix_spawn_file_actions_adddup2(&files, *options.output, STDOUT_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  } else if (!options.log.empty()) {
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, options.log.c_str(),
                                     O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  }
  if (options.output || !options.log.empty()) {
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  }
  pid_t pid = 0;
  const int error =
      posix_spawnp(&pid, arguments.front().c_str(), &files, &attributes,
                   NullTerminated(arguments).data(), NullTerminated(options.environment).data());
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  if (error == 0) return pid;
  return absl::Status(absl::ErrnoToStatusCode(error),
                      absl::StrCat("cannot start ", arguments.front(), ": ",
                                   std::generic_category().message(error)));
}

Exit AwaitExit(pid_t pid) {
  siginfo_t info{};
  while (waitid(P_PID, pid, &info, WEXITED | WNOWAIT) != 0) {
    // The host program ignores SIGCHLD, or reaped it.
    if (errno != EINTR) return {.status = 0, .description = "exited"};
  }
  return info.si_code == CLD_EXITED ? ExitedWith(info.si_status) : KilledBy(info.si_status);
}

absl::StatusOr<Exit> Finish(pid_t pid, const std::stop_token& stop) {
  Exit ending;
  {
    const std::stop_callback kill_on_stop(stop, [pid] { kill(pid, SIGKILL); });
    ending = AwaitExit(pid);
  }
  waitpid(pid, nullptr, WNOHANG);
  if (stop.stop_requested()) return absl::CancelledError("the job was cancelled");
  return ending;
}

}  // namespace podring
