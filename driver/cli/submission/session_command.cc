#include "driver/cli/submission/session_command.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "driver/cli/console/interrupts.h"
#include "driver/cli/submission/inherited_launch.h"
#include "driver/live/server.h"

namespace podring {

ExitCode RunSession() {
  struct stat input{};
  if (fstat(STDIN_FILENO, &input) != 0 || !S_ISSOCK(input.st_mode)) {
    return RefuseOrFail(absl::InvalidArgumentError(
        "`podring session` is for the Python package; call podring.init_context()"));
  }
  // The executors must not inherit it, or the client would miss this process's end.
  const int socket = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (socket < 0 || std::freopen("/dev/null", "r", stdin) == nullptr)
    return Fail(absl::InternalError("cannot take over the session's socket"));
  const auto inherit_launch = [] {
    absl::StatusOr<LaunchOptions> launch = InheritLaunch();
    // It would come with the end of the client's thread. The socket tells of its process's.
    prctl(PR_SET_PDEATHSIG, 0);
    return launch;
  };
  live::Serve(
      {.socket = socket, .inherit_launch = inherit_launch, .stop_on_signal = StopOnInterrupt});
  return kSucceeded;
}

}  // namespace podring
