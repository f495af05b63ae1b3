#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <atomic>
#include <chrono>
#include <string>
#include <string_view>
#include <utility>

namespace podring::storage {

struct Patience {
  // A server that has never answered is more likely misnamed than restarting.
  std::chrono::milliseconds for_first_answer = std::chrono::seconds(10);
  // Covers a restart and the 90 s of grace that an NFS server keeps after one.
  std::chrono::milliseconds for_return = std::chrono::minutes(3);
  std::chrono::milliseconds before_warning = std::chrono::seconds(1);
};

// Repeats the requests to one server. It is shared by all threads that use the server.
class Retrier {
 public:
  // `fix` is the advice for a server that has never answered.
  Retrier(std::string server, std::string fix, Patience patience = {})
      : server_(std::move(server)), fix_(std::move(fix)), patience_(patience) {}

  // Calls `attempt` for as long as it is UNAVAILABLE, with the cause as its message, and there is
  // patience left. After that the result is INTERNAL.
  absl::Status Run(std::string_view uri, absl::FunctionRef<absl::Status()> attempt);

  bool answered() const { return answered_; }
  // For a sign of life from an attempt that may still fail.
  void NoteAnswer() { answered_ = true; }

 private:
  const std::string server_;
  const std::string fix_;
  const Patience patience_;
  std::atomic<bool> answered_ = false;
  std::atomic<bool> warned_ = false;
};

}  // namespace podring::storage
