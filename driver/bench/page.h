#pragma once

#include <string>

#include "driver/bench/results.h"

namespace podring::bench {

// The text of bench.html, which loads nothing and runs nothing.
std::string ResultsPage(const Results& results);

}  // namespace podring::bench
