#include "common/os/parallel.h"

#include <algorithm>
#include <future>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace podring {

absl::Status ParallelFor(int64_t count, int threads,
                         absl::FunctionRef<absl::Status(int64_t)> work) {
  std::mutex mutex;
  int64_t next = 0;
  int64_t end = count;
  absl::Status error;
  const auto claim = [&]() -> std::optional<int64_t> {
    const std::scoped_lock lock(mutex);
    if (next >= end) return std::nullopt;
    return next++;
  };
  const auto serve = [&] {
    while (const std::optional<int64_t> index = claim()) {
      absl::Status status = work(*index);
      if (status.ok()) continue;
      const std::scoped_lock lock(mutex);
      if (*index >= end) continue;
      end = *index;
      error = std::move(status);
    }
  };

  // Futures, unlike threads, bring back an exception such as std::bad_alloc.
  std::vector<std::future<void>> helpers(std::max<int64_t>(std::min<int64_t>(threads, count), 1) -
                                         1);
  for (std::future<void>& helper : helpers) helper = std::async(std::launch::async, serve);
  serve();
  for (std::future<void>& helper : helpers) helper.get();
  return error;
}

}  // namespace podring
