// 3x3 convolution by Winograd's algorithm. Tiles of 2x2 results take 4 multiplications in 9, and
// tiles of 4x4 take 1 in 4.
#pragma once

#include <memory>
#include <optional>

#include "executor/engine/ops/conv/conv.h"
#include "executor/engine/ops/conv/geometry.h"
#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {

// The side of the tiles that cost least, or nothing if direct convolution does.
std::optional<int> BestWinogradTile(const ConvShape& conv, Layout layout);

std::unique_ptr<Stage> MakeWinograd(const ConvShape& conv, int side, const StageContext& context,
                                    ConvGradients gradients);

}  // namespace podring::tuned
