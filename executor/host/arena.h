#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace podring {

// Zeroed, cache-line aligned memory that lives as long as the arena, on huge pages where the
// system grants them. Pages cost nothing until first touched, so a plan can be built and then
// refused for its size.
class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Throws std::bad_alloc, like any allocator.
  template <typename T = float>
  std::span<T> Allocate(int64_t count) {
    return {reinterpret_cast<T*>(AllocateBytes(count * sizeof(T))), static_cast<size_t>(count)};
  }

  // Counts memory that will come from elsewhere.
  void Reserve(int64_t bytes) { allocated_bytes_ += bytes; }

  // Has the system hand over every page now. Under a hypervisor that can take as long as many
  // steps, for which a whole group would otherwise wait on a newcomer.
  void Touch();

  int64_t allocated_bytes() const { return allocated_bytes_; }

 private:
  std::byte* AllocateBytes(size_t bytes);

  std::vector<std::span<std::byte>> mappings_;
  std::vector<std::span<std::byte>> allocations_;
  std::span<std::byte> free_;
  int64_t allocated_bytes_ = 0;
};

}  // namespace podring
