#pragma once

#include <absl/synchronization/mutex.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <string>
#include <thread>

#include "proto/control.grpc.pb.h"

namespace podring {

// An executor's stream to the driver. When the stream ends, the process exits at once: the driver
// has had what it wanted saved, and the main thread may be stuck in a read.
class DriverStream {
 public:
  struct Options {
    std::string address;
    std::string credentials;
    // A pod waits for its driver to become reachable, and tells of losing it: its log and its exit
    // code (common/exit_codes.h) are all that is left of it.
    bool in_pod = false;
    std::chrono::seconds connect_timeout{};
    std::chrono::seconds silence{};  // After which the driver counts as lost.
  };

  explicit DriverStream(Options options);

  proto::Command NextCommand();
  bool CommandWaits() const { return waiting_.load(std::memory_order_relaxed) > 0; }
  bool saving() const { return saving_; }  // Whether the latest command is Save.

  // From any thread, without waiting. A snapshot replaces one that has not begun to leave.
  void Send(proto::Report report);

 private:
  [[noreturn]] void ReadUntilEnd();
  [[noreturn]] void WriteInTurn();
  void Write(const proto::Report& report);

  Options options_;
  grpc::ClientContext call_;
  std::unique_ptr<grpc::ClientReaderWriter<proto::Report, proto::Command>> stream_;
  absl::Mutex writing_;
  absl::Mutex mutex_;
  std::deque<proto::Command> commands_ ABSL_GUARDED_BY(mutex_);
  std::deque<proto::Report> reports_ ABSL_GUARDED_BY(mutex_);
  std::atomic<int> waiting_ = 0;  // The size of commands_.
  std::atomic<bool> saving_ = false;
  std::jthread reader_;
  std::jthread writer_;
};

}  // namespace podring
