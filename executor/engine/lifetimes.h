// Lays out blocks of memory so that those which are never needed together share it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace podring {

// A block is needed from one time to another, both included.
struct Lifetime {
  int64_t first = 0;
  int64_t last = 0;
  int64_t size = 0;
};

struct Packing {
  std::vector<int64_t> offsets;  // By block. Each is a sum of sizes, and so keeps their alignment.
  int64_t size = 0;
};

// Each block in turn takes the lowest gap that it fits.
Packing PackByLifetime(std::span<const Lifetime> blocks);

}  // namespace podring
