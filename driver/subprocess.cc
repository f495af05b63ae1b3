#include "driver/subprocess.h"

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

absl::StatusOr<pid_t> Spawn(std::vector<std::string> arguments,
                            std::optional<std::vector<std::string>> environment,
                            const std::filesystem::path& log) {
  // A child would inherit the signals that this thread blocks.
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  if (!log.empty()) {
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(),
                                     O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  }
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, arguments.front().c_str(), &files, &attributes,
                                 NullTerminated(arguments).data(),
                                 environment ? NullTerminated(*environment).data() : environ);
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
  if (info.si_code == CLD_EXITED) {
    return {.status = info.si_status,
            .description = absl::StrCat("exited with status ", info.si_status)};
  }
  return {.signal = info.si_status,
          .description = absl::StrCat("was killed by signal ", info.si_status, " (",
                                      strsignal(info.si_status), ")")};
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
