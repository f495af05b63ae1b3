// A 3x3 convolution of stride 1, and both its gradients, with 16 multiplications for each 2x2
// results in place of 36. Larger tiles would save more, but round worse than PyTorch does.
#pragma once

#include <memory>

#include "executor/engine/tuned/conv_geometry.h"
#include "executor/engine/tuned/stages.h"

namespace podring::tuned {

// Whether it applies, and saves more than its transforms cost.
bool WinogradPays(const ConvShape& conv, Layout layout);

std::unique_ptr<Stage> MakeWinograd(const ConvShape& conv, const Site& site,
                                    const kernels::Table& kernels, ConvGradients gradients);

}  // namespace podring::tuned
