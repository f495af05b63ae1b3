#include "executor/collective/shared_memory_port.h"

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
#include <utility>
#include <vector>

#include "executor/host/spin.h"

namespace podring {
namespace {

// Few enough to stay in the cache between rounds.
constexpr uint64_t kSlots = 16;
constexpr const char* kInboxName = "podring-inbox";
constexpr const char* kSharedMemoryAdvice = "pass --transport grpc to do without shared memory";

absl::Status SystemError(std::string_view action) {
  return absl::InternalError(
      absl::StrCat("cannot ", action, " (", std::strerror(errno), "); ", kSharedMemoryAdvice));
}

// All zeros is an empty queue. The parts that different processes write have their own cache lines.
struct Queue {
  struct Slot {
    alignas(64) std::atomic<uint64_t> number;  // Of the frame in it, from 1.
    Frame::Header header;
    alignas(64) std::array<float, kChunkFloats> values;
  };

  alignas(64) std::atomic<uint64_t> popped;
  std::array<Slot, kSlots> slots;
};

// The beginning of a file that goes on with a queue for each rank. Only those in use take memory.
struct Inbox {
  // std::atomic's own wait and notify work only within a process.
  void Sleep(absl::Duration timeout) {
    const timespec limit = absl::ToTimespec(timeout);
    syscall(SYS_futex, &sleeping, FUTEX_WAIT, 1, &limit);
  }
  void Wake() {
    if (sleeping != 0 && sleeping.exchange(0) != 0) syscall(SYS_futex, &sleeping, FUTEX_WAKE, 1);
  }
  Queue& QueueFrom(int rank) { return reinterpret_cast<Queue*>(this + 1)[rank]; }

  int64_t generation;
  alignas(64) std::atomic<uint32_t> sleeping;
};

struct Unmap {
  void operator()(Inbox* inbox) const { munmap(inbox, bytes); }
  size_t bytes = 0;
};

using Mapping = std::unique_ptr<Inbox, Unmap>;

// Touching a page past the end of a file is fatal, and any peer may be the first to need it. Unlike
// ftruncate, fallocate never undoes what another has done.
absl::StatusOr<Mapping> Map(int file, int last_rank) {
  const size_t bytes = sizeof(Inbox) + (last_rank + 1) * sizeof(Queue);
  if (fallocate(file, 0, static_cast<off_t>(bytes) - 1, 1) != 0)
    return SystemError("size an inbox");
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) return SystemError("map an inbox");
  return Mapping(static_cast<Inbox*>(memory), {bytes});
}

class SharedMemoryPort final : public Port {
 public:
  SharedMemoryPort(int file, int64_t generation) : file_(file), generation_(generation) {}
  SharedMemoryPort(const SharedMemoryPort&) = delete;
  SharedMemoryPort& operator=(const SharedMemoryPort&) = delete;
  ~SharedMemoryPort() override { close(file_); }

  std::string address() const override { return absl::StrCat("/proc/", getpid(), "/fd/", file_); }

  absl::Status Connect(int rank, std::span<const Peer> peers, bool spin) override {
    spin_ = spin;
    ABSL_ASSIGN_OR_RETURN(own_, Map(file_, std::ranges::max(peers, {}, &Peer::rank).rank));
    for (const Peer& peer : peers) {
      ABSL_ASSIGN_OR_RETURN(Mapping inbox, MapInboxOf(peer, rank));
      Queue* out = &inbox->QueueFrom(rank);
      links_.push_back({.inbox = std::move(inbox), .in = &own_->QueueFrom(peer.rank), .out = out});
    }
    return absl::OkStatus();
  }

  bool TrySend(int peer, const Frame& frame) override {
    Link& link = links_[peer];
    if (!link.HasRoom()) return false;
    Queue::Slot& slot = link.out->slots[link.sent % kSlots];
    std::copy_n(frame.values, frame.header.floats, slot.values.data());
    slot.header = frame.header;
    slot.number.store(++link.sent, std::memory_order_release);
    link.moved = true;
    return true;
  }

  std::optional<Frame> Peek(int peer) override {
    const Link& link = links_[peer];
    if (!link.HasFrame()) return std::nullopt;
    const Queue::Slot& slot = link.in->slots[link.popped % kSlots];
    return Frame{.header = slot.header, .values = slot.values.data()};
  }

  void Pop(int peer) override {
    Link& link = links_[peer];
    link.in->popped.store(++link.popped, std::memory_order_release);
    link.moved = true;
  }

  bool Flush() override {
    // Either a peer on its way to sleep sees what was stored above, or this sees its flag.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    for (Link& link : links_) {
      if (std::exchange(link.moved, false)) link.inbox->Wake();
    }
    return true;
  }

  absl::Status Wait(std::span<const Interest> by_peer, absl::Duration timeout) override {
    const auto ready = [&] {
      for (size_t i = 0; i < links_.size(); ++i) {
        if (by_peer[i].frame && links_[i].HasFrame()) return true;
        if (by_peer[i].room && links_[i].HasRoom()) return true;
      }
      return false;
    };
    if (spin_ && SpinUntil(ready)) return absl::OkStatus();
    own_->sleeping = 1;
    if (!ready()) own_->Sleep(timeout);
    const bool woken = own_->sleeping.exchange(0) == 0;
    return woken || ready() ? absl::OkStatus() : absl::DeadlineExceededError("");
  }

 private:
  struct Link {
    bool HasFrame() const { return in->slots[popped % kSlots].number > popped; }
    bool HasRoom() {
      if (sent == send_limit) send_limit = out->popped + kSlots;
      return sent < send_limit;
    }

    Mapping inbox;  // The peer's.
    Queue* in = nullptr;
    Queue* out = nullptr;
    uint64_t popped = 0;
    uint64_t sent = 0;
    uint64_t send_limit = 0;  // As last seen, to spare a read of the peer's cache line.
    bool moved = false;       // Since the last Flush.
  };

  // A peer that has moved on uses the same path for its next inbox, or for any other file.
  absl::StatusOr<Mapping> MapInboxOf(const Peer& peer, int own_rank) const {
    const auto is_inbox = [](const std::string& path) {
      std::error_code error;
      return absl::StrContains(std::filesystem::read_symlink(path, error).native(), kInboxName);
    };
    const int file =
        is_inbox(peer.address) ? open(peer.address.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK) : -1;
    if (file >= 0) {
      const absl::Cleanup closer = [file] { close(file); };
      int64_t generation = 0;
      if (is_inbox(absl::StrCat("/proc/self/fd/", file)) &&
          read(file, &generation, sizeof generation) == sizeof generation &&
          generation == generation_) {
        return Map(file, own_rank);
      }
    }
    return LinkFailure(
        peer.rank, absl::StrCat("cannot open the inbox ", peer.address, "; ", kSharedMemoryAdvice));
  }

  const int file_;
  const int64_t generation_;
  Mapping own_;
  std::vector<Link> links_;
  bool spin_ = false;
};

}  // namespace

std::string SharedMemoryHostId() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code error;
  const std::string processes = std::filesystem::read_symlink("/proc/self/ns/pid", error);
  return boot.empty() || error ? "" : absl::StrCat(boot, " ", processes);
}

absl::StatusOr<std::unique_ptr<Port>> OpenSharedMemoryPort(int64_t generation) {
  const int file = memfd_create(kInboxName, MFD_CLOEXEC);
  if (file < 0) return SystemError("create an inbox");
  auto port = std::make_unique<SharedMemoryPort>(file, generation);
  if (write(file, &generation, sizeof generation) != sizeof generation) {
    return SystemError("write to an inbox");
  }
  return port;
}

}  // namespace podring
