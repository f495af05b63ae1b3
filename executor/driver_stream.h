#pragma once

#include <absl/synchronization/mutex.h>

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
  DriverStream(const std::string& address, const std::string& token);

  proto::Command NextCommand();
  void Send(const proto::Report& report);

 private:
  [[noreturn]] void ReadUntilEnd();

  std::string address_;
  grpc::ClientContext call_;
  std::unique_ptr<grpc::ClientReaderWriter<proto::Report, proto::Command>> stream_;
  absl::Mutex sending_;
  absl::Mutex mutex_;
  std::deque<proto::Command> commands_ ABSL_GUARDED_BY(mutex_);
  std::jthread reader_;
};

}  // namespace podring
