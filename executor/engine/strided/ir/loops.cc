#include "executor/engine/strided/ir/loops.h"

#include <algorithm>
#include <optional>
#include <ranges>

namespace podring::strided {
namespace {

using Axis = Loops::Axis;

// Without those along which every view repeats.
std::vector<Axis> AxesOf(const std::vector<View>& views) {
  std::vector<Axis> axes;
  for (size_t view = 0; view < views.size(); ++view) {
    size_t next = 0;
    for (const Factor factor : std::views::join(views[view].dims)) {
      if (next == axes.size()) axes.push_back({.size = factor.size});
      axes[next++].strides.at(view) = factor.stride;
    }
  }
  std::erase_if(axes, [](const Axis& axis) { return axis.strides == Loops::ByView(); });
  return axes;
}

// By the first view that repeats least. If another is contiguous along a different axis, that
// becomes the rows, so that a kernel can transpose.
void SortAxes(std::vector<Axis>& axes, int views, bool has_columns) {
  const auto distinct = [&](int view) {
    return std::ranges::count_if(axes, [&](const Axis& axis) { return axis.strides[view] != 0; });
  };
  const int lead = std::ranges::max(std::views::iota(0, views), {}, distinct);
  std::ranges::stable_sort(axes, std::greater(),
                           [&](const Axis& axis) { return axis.strides[lead]; });
  for (int view = 0; has_columns && view < views && axes.size() > 2; ++view) {
    const auto unit = std::ranges::find(axes, 1, [&](const Axis& a) { return a.strides[view]; });
    if (unit < axes.end() - 2 && axes.back().strides[view] != 0) {
      std::rotate(unit, unit + 1, axes.end() - 1);
      return;
    }
  }
}

bool Continues(const Axis& outer, const Axis& inner) {
  return std::ranges::equal(outer.strides, inner.strides, {}, {},
                            [&](int64_t stride) { return stride * inner.size; });
}

}  // namespace

Loops::Loops(const std::vector<View>& views, Leaves leaves, bool by_sample) {
  std::vector<Axis> axes = AxesOf(views);
  if (const auto batch = std::ranges::find(axes, Factor::kBatch, &Axis::size);
      batch != axes.end()) {
    axes_.push_back({.strides = batch->strides});
    axes.erase(batch);
    batch_ = 0;
  }
  // Dropout's numbering is the last view, and follows no memory.
  SortAxes(axes, static_cast<int>(views.size()) - (by_sample ? 1 : 0),
           leaves == Leaves::kRowsAndColumns);
  const size_t apart = by_sample && batch_ == 0 ? 1 : 0;
  for (const Axis& axis : axes) {
    if (axes_.size() > apart && Continues(axes_.back(), axis)) {
      axes_.back() = {.size = axes_.back().size * axis.size, .strides = axis.strides};
    } else {
      axes_.push_back(axis);
    }
  }
  const auto left = static_cast<size_t>(leaves);
  while (axes_.size() < apart + left) {
    // A kernel would take a stride of 0 for a sum.
    axes_.emplace(axes_.begin() + static_cast<ptrdiff_t>(apart))->strides.fill(1);
    if (batch_ >= 0 && apart == 0) ++batch_;
  }
  outer_ = axes_.size() - left;
}

void Loops::ForEach(int64_t samples, absl::FunctionRef<void(const Block&)> visit) const {
  Block block;
  for (size_t i = outer_; i < axes_.size(); ++i) {
    Axis& axis = (i == outer_ ? block.rows : block.columns) = axes_[i];
    if (static_cast<int>(i) == batch_) axis.size *= samples;
  }
  Walk(0, samples, block, visit);
}

void Loops::Walk(size_t depth, int64_t samples, Block block,
                 absl::FunctionRef<void(const Block&)> visit) const {
  if (depth == outer_) return visit(block);
  const Axis& axis = axes_[depth];
  const bool of_samples = static_cast<int>(depth) == batch_;
  for (int64_t i = 0; i < axis.size * (of_samples ? samples : 1); ++i) {
    if (of_samples) block.sample = i;
    Walk(depth + 1, samples, block, visit);
    for (int view = 0; view < kMostViews; ++view) block.offsets[view] += axis.strides[view];
  }
}

View UnitsOf(View view) {
  int64_t stride = 1;
  for (Factor& factor : view.dims | std::views::join | std::views::reverse) {
    factor.stride = factor.batch() ? 0 : stride;
    stride *= factor.batch() ? 1 : factor.size;
  }
  return view;
}

}  // namespace podring::strided
