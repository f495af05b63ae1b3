#include "common/os/open_files.h"

#include <absl/strings/str_format.h>
#include <sys/resource.h>

namespace podring {

void RaiseOpenFileLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

absl::Status CheckOpenFileLimit(int connections) {
  constexpr rlim_t kOtherFiles = 32;
  const rlim_t needed = connections + kOtherFiles;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || needed <= limit.rlim_cur) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the driver may open only %d files, which is too few for its executors; raise the hard limit "
      "(ulimit -Hn), or lower --num-executors",
      limit.rlim_cur));
}

}  // namespace podring
