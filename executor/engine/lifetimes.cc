#include "executor/engine/lifetimes.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace podring {

Packing PackByLifetime(std::span<const Lifetime> blocks) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](size_t i) { return std::pair(blocks[i].first, -blocks[i].size); });
  Packing packing = {.offsets = std::vector<int64_t>(blocks.size())};
  std::vector<size_t> alive;  // By offset.
  for (const size_t block : order) {
    std::erase_if(alive, [&](size_t other) { return blocks[other].last < blocks[block].first; });
    int64_t& offset = packing.offsets[block];
    auto next = alive.begin();
    for (; next != alive.end() && packing.offsets[*next] < offset + blocks[block].size; ++next) {
      offset = packing.offsets[*next] + blocks[*next].size;
    }
    alive.insert(next, block);
    packing.size = std::max(packing.size, offset + blocks[block].size);
  }
  return packing;
}

}  // namespace podring
