// Calls that leave each sample's values as they are, and so need no stage.
#include "executor/engine/ops/op.h"

namespace podring::tuned {

std::optional<Match> MatchView(const CallView& call) {
  const bool idle_dropout = call.Is({"dropout", "feature_dropout"}) &&
                            (!call.Arg("train").flag() || call.Number("p") == 0);
  const bool keeps_values =
      idle_dropout || call.Is({"adaptive_avg_pool2d", "alias", "clone", "contiguous", "flatten",
                               "reshape", "reshape_as", "squeeze", "to", "unflatten", "unsqueeze"});
  if (!keeps_values || CountOf(call.input()) != CountOf(call.output()) ||
      (call.Is({"adaptive_avg_pool2d"}) && call.input() != call.output())) {
    return std::nullopt;
  }
  return Match();
}

}  // namespace podring::tuned
