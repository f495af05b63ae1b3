#pragma once

#include <memory>

#include "executor/engine/kernels/kernels.h"
#include "executor/engine/stage.h"

namespace podring::tuned {

// The gradient of a linear layer's weights: dw[out][in] = dy[out][n] * x[n][in].
class LinearGradient {
 public:
  // The way that suits the layer.
  static std::unique_ptr<LinearGradient> For(const StageContext& context, bool feeds_relu);

  virtual ~LinearGradient() = default;
  virtual bool sparse() const { return false; }
  virtual int64_t scratch_floats() const = 0;
  virtual void Run(float* gradient, float* scratch) = 0;
};

}  // namespace podring::tuned
