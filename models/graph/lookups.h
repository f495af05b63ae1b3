// Calls that read rows of an embedding table.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "models/graph/calls.h"

namespace podring {

struct Lookup {
  enum class Pooling : uint8_t { kNone, kSum, kMean };

  std::string table;
  int ids = 0;                 // A value's id, like the next.
  std::optional<int> factors;  // One for each id.
  Pooling pooling = Pooling::kNone;
  int64_t padding = -1;  // Its row gets no gradient, and a bag leaves it out.
};

// None for any other call, and for one whose gradient is more than a sum for each row.
std::optional<Lookup> LookupOf(const proto::Call& call);

}  // namespace podring
