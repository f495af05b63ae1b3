#include "driver/watch/trace.h"

#include <absl/strings/str_cat.h>

#include <nlohmann/json.hpp>
#include <set>
#include <string_view>

namespace podring::watch {

std::string TraceJson(std::span<const proto::StepTrace> steps) {
  std::string events;
  const auto append = [&](int executor, nlohmann::json event) {
    // Perfetto keeps 0 for the idle task.
    event["pid"] = event["tid"] = executor + 1;
    absl::StrAppend(&events, events.empty() ? "" : ",\n", event.dump());
  };
  std::set<int> named;
  for (const proto::StepTrace& step : steps) {
    if (named.insert(step.executor()).second) {
      append(step.executor(), {{"ph", "M"},
                               {"name", "process_name"},
                               {"args", {{"name", absl::StrCat("executor ", step.executor())}}}});
    }
    // Whole microseconds, so that rounding cannot make neighbours overlap.
    const auto append_span = [&](std::string_view name, std::string_view category, int64_t begin,
                                 int64_t end) {
      append(step.executor(), {{"ph", "X"},
                               {"name", name},
                               {"cat", category},
                               {"ts", step.start_unix_microseconds() + begin},
                               {"dur", end - begin}});
    };
    if (step.spans().empty()) continue;
    append_span(absl::StrCat("step ", step.step()), "step", 0,
                step.spans().rbegin()->end_microseconds());
    int64_t begin = 0;
    for (const proto::StepTrace::Span& span : step.spans()) {
      const int64_t end = span.end_microseconds();
      if (end > begin) append_span(span.name(), span.phase(), begin, end);
      begin = end;
    }
  }
  return absl::StrCat("{\"traceEvents\": [\n", events, "\n]}\n");
}

}  // namespace podring::watch
