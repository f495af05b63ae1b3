#pragma once

#include <string>

#include "driver/bench/results.h"

namespace podring::bench {

// The text of bench.json. Later versions may add keys; a change to the meaning of one raises
// format_version.
std::string ResultsJson(const Results& results);

}  // namespace podring::bench
