#pragma once

#include <functional>

#include "common/range.h"

namespace podring {

// One executor's part in a job that all of them do.
struct Share {
  int rank = 0;
  int executors = 1;
  int threads = 1;
  // Takes the fraction of the whole job that was done since the last call. From any thread.
  std::function<void(double)> advance = [](double /*fraction*/) {};

  Range Of(int64_t count) const { return Range{.end = count}.Part(rank, executors); }
};

}  // namespace podring
