#pragma once

#include <span>
#include <vector>

#include "executor/engine/kernels/kernels.h"
#include "executor/engine/stage.h"
#include "executor/engine/tuned/conv_geometry.h"

namespace podring::tuned {

// A 3x3 convolution of stride 1, forward and towards its input, with 16 multiplications for each
// 2x2 results in place of 36. Larger tiles would save more, but round worse than PyTorch does.
class Winograd {
 public:
  // Whether it applies, and saves more than its transforms cost.
  static bool Pays(const ConvShape& conv);

  Winograd(const ConvShape& conv, const Site& site, const kernels::Table& kernels);

  int64_t scratch_floats() const;

  void Forward(const float* weights, const float* bias, const float* input, float* output,
               float* scratch);
  // Uses the weights of the last Forward.
  void Backward(const float* output_gradient, kernels::Sink input_gradient, float* scratch) const;

 private:
  // Backward is a convolution too, by the mirrored filters with their channels swapped.
  struct Direction {
    Shape read;
    Shape written;
    int padding;
    bool backward;
    std::vector<kernels::Corner> tiles;
  };

  int64_t TermStride(const Shape& shape) const;
  void Convolve(const Direction& direction, const float* read, const float* bias,
                kernels::Sink written, float* scratch) const;
  void ConvolveTiles(const Direction& direction, Range tiles, const float* read, const float* bias,
                     kernels::Sink written, float* scratch) const;

  const kernels::Table& kernels_;
  Workers& workers_;
  Layout layout_;
  Direction forward_;
  Direction backward_;
  int64_t filters_;
  int64_t weight_term_stride_;
  std::span<float> weight_terms_;  // [term][output channel][input channel]
};

}  // namespace podring::tuned
