#pragma once

#include <absl/status/status_macros.h>
#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

#include "executor/collective/all_gather.h"
#include "executor/recovery/executor_env.h"

namespace podring {

// A barrier after work that may take one executor far longer than another, such as a validation.
// Those still at work check in now and then. So the others wait for as long as they make progress,
// and only one that is stuck exhausts the group's patience.
class Barrier {
 public:
  Barrier(const ProcessGroup& group, ExecutorEnv& env)
      : group_(group), env_(env), last_check_in_(env.Now()) {}

  // Call this between pieces of the work.
  absl::Status Poll() {
    constexpr int kCheckInsWithinPatience = 6;
    if (env_.Now() - last_check_in_ < group_.patience / kCheckInsWithinPatience) {
      return group_.CheckIntact();
    }
    return CheckIn(/*done=*/false).status();
  }

  // Returns once every executor has called it.
  absl::Status Wait() {
    while (true) {
      ABSL_ASSIGN_OR_RETURN(const bool all_done, CheckIn(/*done=*/true));
      if (all_done) return absl::OkStatus();
    }
  }

 private:
  absl::StatusOr<bool> CheckIn(bool done) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<int32_t> all, GatherFromEach<int32_t>(group_, done));
    last_check_in_ = env_.Now();
    return std::ranges::all_of(all, std::identity());
  }

  const ProcessGroup& group_;
  ExecutorEnv& env_;
  absl::Time last_check_in_;
};

}  // namespace podring
