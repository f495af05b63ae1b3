#include "executor/training/tiling.h"

#include <algorithm>
#include <bit>

#include "executor/engine/optim/update_rules.h"
#include "models/graph/batch_totals.h"

namespace podring {

int TileOf(const Model& model, const proto::TrainingSpec& training, int samples) {
  constexpr int64_t kTileFloats = 1 << 17;
  constexpr int64_t kSmallestTile = 128;
  const proto::Graph& graph = model.graph();
  const bool separable =
      model.buffers().empty() && PlanTotals(model).size == 0 &&
      (!model.has_own_loss() || graph.loss_scope() == proto::Graph::WHOLE_BATCH) &&
      std::ranges::none_of(graph.training().calls(), &proto::Call::mixes_samples);
  if (model.tables().empty() || training.engine() == proto::TrainingSpec::TORCH || !separable)
    return samples;

  int64_t floats = 1;  // That a sample gives rise to.
  for (const proto::Call& call : graph.training().calls()) {
    for (const proto::Value& result : call.results()) floats += CountOf(DimsOfSample(result));
  }
  // Each tile's dense gradient is written, read and added, which must cost less than it saves.
  const int64_t least = std::max(kSmallestTile, 4 * DenseEnd(model, training) / floats);
  const auto tile = static_cast<int64_t>(
      std::max(std::bit_floor<uint64_t>(kTileFloats / floats), std::bit_ceil<uint64_t>(least)));
  return 2 * tile <= samples ? static_cast<int>(tile) : samples;
}

}  // namespace podring
