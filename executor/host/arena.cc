#include "executor/host/arena.h"

#include <sys/mman.h>

#include <new>

#include "common/range.h"

#ifdef PODRING_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

namespace podring {
namespace {

constexpr int64_t kCacheLine = 64;
// Whole huge pages, which makes the kernel align the mapping to them.
constexpr int64_t kMappingBytes = int64_t{64} << 20;

// The address sanitizer takes a mapping for one object, so each allocation gets a poisoned gap on
// both sides. The gap after it starts at its last byte's end, not at the next cache line.
#ifdef PODRING_ADDRESS_SANITIZER
constexpr int64_t kGuardBytes = 8 * kCacheLine;

void SetGuards(std::span<std::byte> allocation, bool poisoned) {
  const auto set = poisoned ? __asan_poison_memory_region : __asan_unpoison_memory_region;
  const int64_t slack = RoundUp(std::ssize(allocation), kCacheLine) - std::ssize(allocation);
  set(allocation.data() - kGuardBytes, kGuardBytes);
  set(allocation.data() + allocation.size(), slack + kGuardBytes);
}
#else
constexpr int64_t kGuardBytes = 0;

void SetGuards(std::span<std::byte> /*allocation*/, bool /*poisoned*/) {}
#endif

}  // namespace

Arena::~Arena() {
  // The poison would outlive the mappings, and meet whatever is mapped there next.
  for (const std::span<std::byte> allocation : allocations_) SetGuards(allocation, false);
  for (const std::span<std::byte> mapping : mappings_) munmap(mapping.data(), mapping.size());
}

void Arena::Touch() {
  constexpr size_t kPageBytes = 4096;
  for (const std::span<volatile std::byte> allocation : allocations_) {
    for (size_t i = 0; i < allocation.size(); i += kPageBytes) allocation[i] = allocation[i];
  }
}

std::byte* Arena::AllocateBytes(size_t bytes) {
  const int64_t rounded = RoundUp(static_cast<int64_t>(bytes), kCacheLine);
  const size_t with_guards = rounded + 2 * kGuardBytes;
  if (with_guards > free_.size()) {
    const size_t size = RoundUp(static_cast<int64_t>(with_guards), kMappingBytes);
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    madvise(memory, size, MADV_HUGEPAGE);  // Only a hint.
    free_ = mappings_.emplace_back(static_cast<std::byte*>(memory), size);
  }
  const std::span<std::byte> result = allocations_.emplace_back(free_.subspan(kGuardBytes, bytes));
  SetGuards(result, true);
  free_ = free_.subspan(with_guards);
  allocated_bytes_ += rounded;
  return result.data();
}

}  // namespace podring
