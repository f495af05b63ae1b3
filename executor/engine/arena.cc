#include "executor/engine/arena.h"

#include <sys/mman.h>

#include <new>

#include "common/range.h"

namespace podring {
namespace {

constexpr int64_t kCacheLine = 64;
// Whole huge pages, which makes the kernel align the mapping to them.
constexpr int64_t kMappingBytes = int64_t{64} << 20;

}  // namespace

Arena::~Arena() {
  for (const std::span<std::byte> mapping : mappings_) munmap(mapping.data(), mapping.size());
}

void Arena::Touch() {
  constexpr size_t kPageBytes = 4096;
  for (const std::span<volatile std::byte> allocation : allocations_) {
    for (size_t i = 0; i < allocation.size(); i += kPageBytes) allocation[i] = allocation[i];
  }
}

std::byte* Arena::AllocateBytes(size_t bytes) {
  bytes = RoundUp(static_cast<int64_t>(bytes), kCacheLine);
  if (bytes > free_.size()) {
    const size_t size = RoundUp(static_cast<int64_t>(bytes), kMappingBytes);
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    madvise(memory, size, MADV_HUGEPAGE);  // Only a hint.
    free_ = mappings_.emplace_back(static_cast<std::byte*>(memory), size);
  }
  std::byte* result = allocations_.emplace_back(free_.first(bytes)).data();
  free_ = free_.subspan(bytes);
  allocated_bytes_ += static_cast<int64_t>(bytes);
  return result;
}

}  // namespace podring
