#include "executor/collective/shared_memory_link.h"

#include <absl/cleanup/cleanup.h>
#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "executor/host/spin.h"

namespace podring {
namespace {

// Few enough to stay in the cache between rounds.
constexpr uint64_t kSlots = 16;
constexpr const char* kInboxName = "podring-inbox";

absl::Status SystemError(std::string_view action) {
  return absl::InternalError(absl::StrCat("cannot ", action, " (", std::strerror(errno),
                                          "); pass --transport grpc to do without shared memory"));
}

}  // namespace

// All zeros is an empty inbox. The parts that different processes write have their own cache lines.
struct SharedMemoryLink::Inbox {
  struct Slot {
    alignas(64) std::atomic<uint64_t> number;  // Of the frame in it, from 1.
    Frame::Header header;
    alignas(64) std::array<float, kChunkFloats> values;
  };

  // std::atomic's own wait and notify work only within a process.
  void Sleep(absl::Duration timeout) {
    const timespec limit = absl::ToTimespec(timeout);
    syscall(SYS_futex, &sleeping, FUTEX_WAIT, 1, &limit);
  }
  void Wake() {
    if (sleeping != 0 && sleeping.exchange(0) != 0) syscall(SYS_futex, &sleeping, FUTEX_WAKE, 1);
  }

  int64_t generation;
  alignas(64) std::atomic<uint32_t> sleeping;
  alignas(64) std::atomic<uint64_t> popped;
  std::array<Slot, kSlots> slots;
};

void SharedMemoryLink::Unmap::operator()(Inbox* inbox) const { munmap(inbox, sizeof(Inbox)); }

std::string SharedMemoryLink::HostId() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code error;
  const std::string processes = std::filesystem::read_symlink("/proc/self/ns/pid", error);
  return boot.empty() || error ? "" : absl::StrCat(boot, " ", processes);
}

absl::StatusOr<std::unique_ptr<SharedMemoryLink>> SharedMemoryLink::Create(int64_t generation) {
  const int file = memfd_create(kInboxName, MFD_CLOEXEC);
  if (file < 0) return SystemError("create an inbox");
  std::unique_ptr<SharedMemoryLink> link(new SharedMemoryLink(file));
  if (ftruncate(file, sizeof(Inbox)) != 0) return SystemError("size an inbox");
  ABSL_ASSIGN_OR_RETURN(link->own_, Map(link->address()));
  link->own_->generation = generation;
  return link;
}

SharedMemoryLink::~SharedMemoryLink() { close(file_); }

std::string SharedMemoryLink::address() const {
  return absl::StrCat("/proc/", getpid(), "/fd/", file_);
}

absl::Status SharedMemoryLink::Connect(const std::string& predecessor, const std::string& successor,
                                       bool spin) {
  ABSL_ASSIGN_OR_RETURN(predecessor_, MapNeighbour(Neighbour::kPredecessor, predecessor));
  ABSL_ASSIGN_OR_RETURN(successor_, MapNeighbour(Neighbour::kSuccessor, successor));
  spin_ = spin;
  return absl::OkStatus();
}

// A neighbour that has moved on uses the same path for its next inbox, or for any other file.
absl::StatusOr<SharedMemoryLink::Mapping> SharedMemoryLink::MapNeighbour(
    Neighbour neighbour, const std::string& path) const {
  std::error_code error;
  const std::string target = std::filesystem::read_symlink(path, error);
  if (!error && absl::StrContains(target, kInboxName)) {
    absl::StatusOr<Mapping> inbox = Map(path);
    if (inbox.ok() && (*inbox)->generation == own_->generation) return inbox;
  }
  return LinkFailure(neighbour,
                     absl::StrCat("cannot open the inbox ", path,
                                  "; pass --transport grpc to do without shared memory"));
}

absl::StatusOr<SharedMemoryLink::Mapping> SharedMemoryLink::Map(const std::string& path) {
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return SystemError(absl::StrCat("open the inbox ", path));
  const absl::Cleanup closer = [file] { close(file); };
  // Touching a page past the end of a file is fatal.
  if (lseek(file, 0, SEEK_END) != sizeof(Inbox)) return SystemError("size an inbox");
  void* memory =
      mmap(nullptr, sizeof(Inbox), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
  if (memory == MAP_FAILED) return SystemError(absl::StrCat("map the inbox ", path));
  return Mapping(static_cast<Inbox*>(memory));
}

bool SharedMemoryLink::HasFrame() const { return own_->slots[popped_ % kSlots].number > popped_; }

bool SharedMemoryLink::HasRoom() {
  if (sent_ == send_limit_) send_limit_ = successor_->popped + kSlots;
  return sent_ < send_limit_;
}

bool SharedMemoryLink::TrySend(const Frame& frame) {
  if (!HasRoom()) return false;
  Inbox::Slot& slot = successor_->slots[sent_ % kSlots];
  std::copy_n(frame.values, frame.header.floats, slot.values.data());
  slot.header = frame.header;
  slot.number.store(++sent_, std::memory_order_release);
  moved_ = true;
  return true;
}

std::optional<Frame> SharedMemoryLink::Peek() {
  if (!HasFrame()) return std::nullopt;
  const Inbox::Slot& slot = own_->slots[popped_ % kSlots];
  return Frame{.header = slot.header, .values = slot.values.data()};
}

void SharedMemoryLink::Pop() {
  own_->popped.store(++popped_, std::memory_order_release);
  moved_ = true;
}

bool SharedMemoryLink::Flush() {
  if (std::exchange(moved_, false)) {
    // Either a neighbour on its way to sleep sees what was stored above, or this sees its flag.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    successor_->Wake();
    predecessor_->Wake();
  }
  return true;
}

absl::Status SharedMemoryLink::Wait(Interest interest, absl::Duration timeout) {
  const auto ready = [&] { return (interest.frame && HasFrame()) || (interest.room && HasRoom()); };
  if (spin_ && SpinUntil(ready)) return absl::OkStatus();
  own_->sleeping = 1;
  if (!ready()) own_->Sleep(timeout);
  const bool woken = own_->sleeping.exchange(0) == 0;
  return woken || ready() ? absl::OkStatus() : absl::DeadlineExceededError("");
}

}  // namespace podring
