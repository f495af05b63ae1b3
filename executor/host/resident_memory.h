#pragma once

#include <cstdint>

namespace podring {

// Of this process, now.
int64_t ResidentBytes();

}  // namespace podring
