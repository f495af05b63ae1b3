#pragma once

#include <span>
#include <string>

#include "proto/control.pb.h"

namespace podring::watch {

// In the JSON trace format that Perfetto and Chrome open, with a track for each executor.
std::string TraceJson(std::span<const proto::StepTrace> steps);

}  // namespace podring::watch
