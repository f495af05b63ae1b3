#include "driver/job/warm_importer.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <string_view>

namespace podring {

absl::Status WarmImporter::Start() {
  // One that has ended has closed its socket.
  char unused = 0;
  if (pid_ != 0 && recv(socket_, &unused, 1, MSG_DONTWAIT) == 0) End();
  if (pid_ != 0) return absl::OkStatus();

  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return absl::ErrnoToStatus(errno, "cannot start " + program_);
  const absl::StatusOr<pid_t> pid = Spawn({program_, "import-server"}, {.output = ends[1]});
  close(ends[1]);
  if (!pid.ok()) {
    close(ends[0]);
    return pid.status();
  }
  pid_ = *pid;
  socket_ = ends[0];
  return absl::OkStatus();
}

void WarmImporter::End() {
  if (pid_ == 0) return;
  close(std::exchange(socket_, -1));
  kill(pid_, SIGKILL);
  waitpid(std::exchange(pid_, 0), nullptr, 0);
}

absl::StatusOr<Exit> WarmImporter::Run(const std::vector<std::string>& arguments,
                                       const std::filesystem::path& log,
                                       const std::stop_token& stop) {
  ABSL_RETURN_IF_ERROR(Start());
  constexpr std::string_view kSeparator("\0", 1);
  const std::string request =
      absl::StrCat(log.string(), kSeparator, absl::StrJoin(arguments, kSeparator));
  int status = 0;
  {
    const std::stop_callback kill_on_stop(stop, [this] { kill(pid_, SIGKILL); });
    if (send(socket_, request.data(), request.size(), MSG_NOSIGNAL) > 0 &&
        TEMP_FAILURE_RETRY(recv(socket_, &status, sizeof(status), 0)) == sizeof(status)) {
      return WIFEXITED(status) ? ExitedWith(WEXITSTATUS(status)) : KilledBy(WTERMSIG(status));
    }
  }
  close(std::exchange(socket_, -1));
  return Finish(std::exchange(pid_, 0), stop);
}

}  // namespace podring
