#pragma once

#include <string>

#include "driver/bench/results.h"

namespace podring::bench {

// What bounds the first model at the first batch size on all executors, and what to try. Empty if
// training was not measured.
std::string Verdict(const Results& results);

}  // namespace podring::bench
