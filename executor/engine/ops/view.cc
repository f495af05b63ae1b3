// Calls that leave each sample's values as they are, and so need no stage.
#include "executor/engine/ops/index_map.h"
#include "executor/engine/ops/op.h"

namespace podring::tuned {

std::optional<Match> MatchView(const CallView& call) {
  const bool idle_pool = call.Is({"adaptive_avg_pool2d"}) && call.input() == call.output();
  if (!(idle_pool || KeepsOrder(call.call())) || CountOf(call.input()) != CountOf(call.output())) {
    return std::nullopt;
  }
  return Match();
}

}  // namespace podring::tuned
