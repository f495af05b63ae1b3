#include "executor/training/step_trace.h"

#include <array>
#include <cmath>

namespace podring {

proto::StepTrace TraceOfLaps(CompiledModel& compiled) {
  // By Stopwatch::Phase.
  constexpr std::array kPhases = {"batch",    "forward",    "loss",
                                  "backward", "all-reduce", "optimizer"};
  proto::StepTrace trace;
  trace.set_start_unix_microseconds(absl::ToUnixMicros(compiled.stopwatch().started()));
  double seconds = 0;
  for (const Stopwatch::Stretch& lap : compiled.stopwatch().laps()) {
    proto::StepTrace::Span& span = *trace.add_spans();
    span.set_phase(kPhases[static_cast<size_t>(lap.phase)]);
    span.set_name(lap.step < 0 ? span.phase() : compiled.plan().steps()[lap.step].layers);
    span.set_end_microseconds(std::llround((seconds += lap.seconds) * 1e6));
  }
  return trace;
}

}  // namespace podring
