#pragma once

#include <absl/status/status.h>

#include <variant>

#include "proto/control.pb.h"

namespace podring {

// Something that an executor said, or that happened to it or to the job.
struct Event {
  struct Disconnected {};
  struct Exited {
    enum class Fate {
      kTakenAway,    // Killed, deleted or evicted, through no fault of the job.
      kCrashed,      // Its replacement may well do the same.
      kCannotStart,  // For a reason that the user has to remove.
    };
    absl::Status cause;  // The whole message for the user.
    Fate fate = Fate::kTakenAway;
  };
  // These two are about no executor.
  struct Scale {
    int executors = 0;
  };
  struct Abort {
    absl::Status cause;
  };

  int executor = 0;
  std::variant<proto::Report, Disconnected, Exited, Scale, Abort> what;
};

}  // namespace podring
