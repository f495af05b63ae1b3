#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <vector>

namespace podring {

// A job's learning rates as proto::RateChange has them, by the step from which they hold. There is
// always an entry for step 0.
using RateChanges = std::map<int64_t, std::vector<double>>;

inline const std::vector<double>& RatesAt(const RateChanges& changes, int64_t step) {
  return std::prev(changes.upper_bound(step))->second;
}

}  // namespace podring
