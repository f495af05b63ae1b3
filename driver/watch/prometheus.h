#pragma once

#include <string>

#include "driver/watch/journal.h"

namespace podring::watch {

// In Prometheus' text format. docs/watching.md lists the metrics, which later versions keep.
std::string PrometheusText(const JobView& view);

}  // namespace podring::watch
