#pragma once

#include <absl/synchronization/mutex.h>

#include <chrono>
#include <deque>
#include <memory>
#include <string>
#include <thread>

#include "proto/control.grpc.pb.h"

namespace podring {

// An executor's stream to the driver. When the stream ends, the process exits at once: it has
// nothing to save, and its other thread may be stuck in a read or waiting for a dead neighbour.
class DriverStream {
 public:
  struct Options {
    std::string address;
    std::string credentials;
    // A pod waits for its driver to become reachable, and tells of losing it: its log and its exit
    // code (common/exit_codes.h) are all that is left of it.
    bool in_pod = false;
    std::chrono::seconds connect_timeout{};
  };

  explicit DriverStream(Options options);

  proto::Command NextCommand();
  void Send(const proto::Report& report);

 private:
  [[noreturn]] void ReadUntilEnd();

  Options options_;
  grpc::ClientContext call_;
  std::unique_ptr<grpc::ClientReaderWriter<proto::Report, proto::Command>> stream_;
  absl::Mutex sending_;
  absl::Mutex mutex_;
  std::deque<proto::Command> commands_ ABSL_GUARDED_BY(mutex_);
  std::jthread reader_;
};

}  // namespace podring
