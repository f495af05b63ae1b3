// A nest of loops over the values of some aligned views, in the order of their memory.
#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <cstdint>
#include <vector>

#include "executor/engine/kernels/strided/table.h"
#include "executor/engine/strided/ir/view.h"

namespace podring::strided {

class Loops {
 public:
  static constexpr int kMostViews = 8;
  using ByView = std::array<int64_t, kMostViews>;

  struct Axis {
    int64_t size = 1;
    ByView strides = {};
  };

  // What the innermost loops, which are left to a kernel, run over.
  struct Block {
    ByView offsets = {};
    int64_t sample = 0;  // If the views keep the samples apart.
    Axis rows;
    Axis columns;

    // These take the view's first value, which may be null.
    float* At(int view, float* data) const { return data != nullptr ? data + offsets[view] : data; }
    kernels::Matrix Of(int view, float* data) const {
      return {.data = At(view, data), .row = rows.strides[view], .column = columns.strides[view]};
    }
    // Where each row has contiguous values of its own.
    kernels::Matrix RowsOf(int view, float* data) const {
      return {.data = At(view, data), .row = rows.strides[view], .column = 1};
    }
  };

  enum class Leaves : uint8_t { kNothing, kRows, kRowsAndColumns };

  // Some views may be absent. A block spans several samples unless `by_sample`.
  Loops(const std::vector<View>& views, Leaves leaves, bool by_sample = false);

  void ForEach(int64_t samples, absl::FunctionRef<void(const Block&)> visit) const;

 private:
  void Walk(size_t depth, int64_t samples, Block block,
            absl::FunctionRef<void(const Block&)> visit) const;

  std::vector<Axis> axes_;  // From the outermost.
  size_t outer_ = 0;        // How many of them are walked here.
  int batch_ = -1;          // The one whose size is for each sample.
};

// The place of each of a view's values within its sample, as dropout numbers them.
View UnitsOf(View view);

}  // namespace podring::strided
