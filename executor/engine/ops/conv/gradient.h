#pragma once

#include <memory>

#include "executor/engine/kernels/kernels.h"
#include "executor/engine/ops/conv/geometry.h"
#include "executor/engine/stage.h"

namespace podring::tuned {

// The gradient of a direct convolution's weights, as [output channel][input channel][tap].
class ConvGradient {
 public:
  // The way that suits the shape.
  static std::unique_ptr<ConvGradient> For(const ConvShape& conv, const StageContext& context);

  virtual ~ConvGradient() = default;
  virtual int64_t scratch_floats() const = 0;
  virtual void Run(float* gradient, float* scratch) const = 0;
};

}  // namespace podring::tuned
