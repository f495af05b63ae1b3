// Cuts the work on some images into runs that fit the cache. A run may span several small images.
#pragma once

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <cstdint>

#include "common/range.h"
#include "executor/engine/strided/ir/loops.h"
#include "executor/engine/strided/ir/op.h"
#include "models/graph/model.h"

namespace podring::strided {

// Some of the pixels or tiles of a block's images, which are numbered in one sequence.
struct ImageRun {
  const Loops::Block& images;  // With an image for each row.
  int64_t per_image;
  Range items;

  // Calls visit(image, its items, their first row in the run) for each image that the run meets.
  void ForEachImage(int view, float* data,
                    absl::FunctionRef<void(float*, Range, int64_t)> visit) const {
    for (int64_t next = items.begin, count = 0; next < items.end; next += count) {
      const int64_t first = next % per_image;
      count = std::min(items.end - next, per_image - first);
      visit(images.At(view, data) + next / per_image * images.rows.strides[view],
            {.begin = first, .end = first + count}, next - items.begin);
    }
  }
};

// Of nearly equal sizes, with at most `most` items.
inline void ForEachRun(const Loops& loops, int64_t samples, int64_t per_image, int64_t most,
                       absl::FunctionRef<void(const ImageRun&)> visit) {
  loops.ForEach(samples, [&](const Loops::Block& images) {
    const Range all = {.end = images.rows.size * per_image};
    const int64_t runs = CeilDiv(all.size(), most);
    for (int64_t run = 0; run < runs; ++run) visit({images, per_image, all.Part(run, runs)});
  });
}

// Of a channels-last view, in all of the frame's images.
inline int64_t PixelsOf(const View& images, const Frame& frame) {
  return (images.HasBatch() ? frame.samples.size() : 1) * Leading(images, 1).SampleSize();
}

// Room for so many floats in an odd number of cache lines, so that such rows share no cache set.
inline int64_t OddLines(int64_t floats) {
  return RoundUp(floats, kStateAlignment) | kStateAlignment;
}

}  // namespace podring::strided
