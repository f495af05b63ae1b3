#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "executor/collective/port.h"

namespace podring {

// A link between processes on one host. Each has an inbox, a queue that its predecessor writes.
// An inbox has no name in any file system, so however the processes end, nothing is left behind.
class SharedMemoryLink final : public Port {
 public:
  // Equal for processes that can open each other's inboxes. Empty if the system does not say.
  // It names a kernel and a PID namespace, which is sound only among the children of one driver.
  static std::string HostId();

  static absl::StatusOr<std::unique_ptr<SharedMemoryLink>> Create(int64_t generation);
  SharedMemoryLink(const SharedMemoryLink&) = delete;
  SharedMemoryLink& operator=(const SharedMemoryLink&) = delete;
  ~SharedMemoryLink() override;

  std::string address() const override;
  absl::Status Connect(const std::string& predecessor, const std::string& successor,
                       bool spin) override;

  bool TrySend(const Frame& frame) override;
  std::optional<Frame> Peek() override;
  void Pop() override;
  bool Flush() override;
  absl::Status Wait(Interest interest, absl::Duration timeout) override;

 private:
  struct Inbox;
  struct Unmap {
    void operator()(Inbox* inbox) const;
  };
  using Mapping = std::unique_ptr<Inbox, Unmap>;

  explicit SharedMemoryLink(int file) : file_(file) {}

  static absl::StatusOr<Mapping> Map(const std::string& path);
  absl::StatusOr<Mapping> MapNeighbour(Neighbour neighbour, const std::string& path) const;
  bool HasFrame() const;
  bool HasRoom();

  int file_;
  Mapping own_;
  Mapping predecessor_;
  Mapping successor_;
  bool spin_ = false;
  uint64_t sent_ = 0;
  uint64_t send_limit_ = 0;  // As last seen, to spare a read of the successor's cache line.
  uint64_t popped_ = 0;
  bool moved_ = false;  // Since the last Flush.
};

}  // namespace podring
