// Every op. Each is defined in a file of its own.
#include "executor/engine/ops/op.h"

namespace podring {
namespace tuned {

using Op = std::optional<Match>(const CallView& call);
Op MatchView, MatchPooledConv, MatchDepthwise, MatchConv, MatchLargeBatchLinear, MatchLinear,
    MatchGroupNorm, MatchConcat, MatchAveragePool, MatchDropout, MatchScaleChannels, MatchChain;
// It starts from integers, which a CallView does not.
std::optional<Match> MatchEmbedding(const Model& model, int index, Target target);

}  // namespace tuned

std::optional<Match> MatchOp(const Model& model, int index, Target target) {
  using namespace tuned;  // NOLINT(google-build-using-namespace)
  const std::optional<CallView> call = CallView::At(model, index, target);
  if (!call) return MatchEmbedding(model, index, target);
  // A special case comes before the op that would also take it.
  for (Op* op : {MatchView, MatchPooledConv, MatchDepthwise, MatchConv, MatchLargeBatchLinear,
                 MatchLinear, MatchGroupNorm, MatchConcat, MatchAveragePool, MatchDropout,
                 MatchScaleChannels, MatchChain}) {
    std::optional<Match> match = op(*call);
    if (match && match->inputs.empty()) match->inputs = {call->input_id()};
    if (match) return match;
  }
  return std::nullopt;
}

}  // namespace podring
