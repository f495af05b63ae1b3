// Every op. Each is defined in a file of its own.
#include "executor/engine/ops/op.h"

namespace podring {
namespace tuned {

using Op = std::optional<Match>(const CallView& call);
Op MatchView, MatchBf16Product, MatchPooledConv, MatchDepthwise, MatchConv, MatchLinear,
    MatchGroupNorm, MatchConcat, MatchAveragePool, MatchDropout, MatchScaleChannels, MatchChain;

}  // namespace tuned

std::optional<Match> MatchOp(const CallView& call) {
  using namespace tuned;  // NOLINT(google-build-using-namespace)
  // A special case comes before the op that would also take it.
  for (Op* op : {MatchView, MatchBf16Product, MatchPooledConv, MatchDepthwise, MatchConv,
                 MatchLinear, MatchGroupNorm, MatchConcat, MatchAveragePool, MatchDropout,
                 MatchScaleChannels, MatchChain}) {
    if (std::optional<Match> match = op(call)) return match;
  }
  return std::nullopt;
}

}  // namespace podring
