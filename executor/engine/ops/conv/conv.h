// A convolution by whichever algorithm suits its shape.
#pragma once

#include <memory>

#include "executor/engine/ops/conv/geometry.h"

namespace podring::tuned {

enum class ConvGradients : uint8_t { kAll, kInputOnly };

std::unique_ptr<Stage> MakeConv(const StageContext& context, const ConvShape& conv,
                                ConvGradients gradients);

}  // namespace podring::tuned
