#include "executor/engine/strided/ir/view.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace podring::strided {
namespace {

Dim Merged(const Dim& dim) {
  Dim merged;
  for (const Factor factor : dim) {
    if (factor.size == 1) continue;
    if (merged.empty() || merged.back().batch() || factor.batch() ||
        merged.back().stride != factor.size * factor.stride) {
      merged.push_back(factor);
    } else {
      merged.back() = {.size = merged.back().size * factor.size, .stride = factor.stride};
    }
  }
  return merged;
}

Dim FactorsOf(const View& view) {
  Dim all;
  for (const Dim& dim : view.dims) all.insert(all.end(), dim.begin(), dim.end());
  return all;
}

// Makes factor `i` one of this size, by splitting it if it is larger.
bool SplitAt(Dim& dim, size_t i, int64_t size) {
  const Factor whole = dim[i];
  if (whole.size == size) return true;
  if (whole.batch() || size == Factor::kBatch || whole.size % size != 0) return false;
  dim[i].size = whole.size / size;
  dim.insert(dim.begin() + static_cast<ptrdiff_t>(i),
             {.size = size, .stride = dim[i].size * whole.stride});
  return true;
}

bool OnlyRepeats(const Dim& dim) {
  return std::ranges::all_of(dim, [](Factor factor) { return factor.stride == 0; });
}

void AlignDims(std::vector<Dim*> dims) {
  const auto rank = [](const Dim* dim) { return dim->empty() ? 0 : OnlyRepeats(*dim) ? 1 : 2; };
  const Dim model = **std::ranges::max_element(dims, {}, rank);
  for (Dim* dim : dims) {
    Require(dim->empty() || ExtentOf(*dim) == ExtentOf(model));
    if (!OnlyRepeats(*dim)) continue;
    *dim = model;
    for (Factor& factor : *dim) factor.stride = 0;
  }
  for (size_t i = 0; i < dims.front()->size(); ++i) {
    int64_t least = (*dims.front())[i].size;
    for (const Dim* dim : dims) least = std::min(least, (*dim)[i].size);
    for (Dim* dim : dims) Require(SplitAt(*dim, i, least));
  }
}

}  // namespace

Extent ExtentOf(const Dim& dim) {
  Extent extent;
  for (const Factor factor : dim) {
    extent.batch = extent.batch || factor.batch();
    extent.size *= factor.batch() ? 1 : factor.size;
  }
  return extent;
}

Dim DimOf(int64_t size, int64_t stride) {
  return size == 1 ? Dim() : Dim{{.size = size, .stride = stride}};
}

Extents View::extents() const {
  Extents extents(dims.size());
  std::ranges::transform(dims, extents.begin(), ExtentOf);
  return extents;
}

bool View::HasBatch() const { return ExtentOf(FactorsOf(*this)).batch; }

bool View::Repeats() const { return std::ranges::count(FactorsOf(*this), 0, &Factor::stride) > 0; }

int64_t View::SampleSize() const { return ExtentOf(FactorsOf(*this)).size; }

bool View::Covers(int64_t floats) const {
  Dim factors = FactorsOf(*this);
  std::erase_if(factors, [](Factor factor) { return factor.batch(); });
  std::ranges::sort(factors, std::greater(), &Factor::stride);
  return Merged(factors) == DimOf(floats, 1);
}

View Simplified(View view) {
  for (Dim& dim : view.dims) dim = Merged(dim);
  return view;
}

View Permuted(View view, std::span<const int> order) {
  const std::vector<Dim> dims = std::exchange(view.dims, {});
  for (const int axis : order) view.dims.push_back(dims.at(axis));
  return view;
}

View Transposed(View view, int one, int other) {
  Require(view.rank() >= 1);
  const auto at = [&](int axis) -> Dim& {
    return view.dims.at((axis + view.rank()) % view.rank());
  };
  std::swap(at(one), at(other));
  return view;
}

View MovedLast(View view, int axis) {
  std::rotate(view.dims.begin() + axis, view.dims.begin() + axis + 1, view.dims.end());
  return view;
}

View Unsqueezed(View view, int axis) {
  view.dims.emplace(view.dims.begin() + axis);
  return view;
}

View Leading(View view, int dropped) {
  view.dims.resize(std::max(view.rank() - dropped, 0));
  return view;
}

View Detached(View view) {
  view.detached = true;
  return view;
}

View Sliced(View view, int axis, int64_t first, int64_t count, int64_t step) {
  Require(IsPlain(view.dim(axis)) && first >= 0 && count >= 1 && step >= 1 &&
          (view.size(axis) - 1 - first) / step >= count - 1 && first < view.size(axis));
  view.offset += first * view.stride(axis);
  view.dims[axis] = DimOf(count, count > 1 ? step * view.stride(axis) : 0);
  return view;
}

View Selected(View view, int axis, int64_t index) {
  view = Sliced(std::move(view), axis, index, 1);
  view.dims.erase(view.dims.begin() + axis);
  return view;
}

std::optional<View> Reshaped(const View& view, const Extents& extents) {
  Dim factors = Merged(FactorsOf(view));
  View result = Leading(view, view.rank());
  size_t next = 0;
  for (Extent missing : extents) {
    Dim& dim = result.dims.emplace_back();
    for (; missing != Extent(); dim.push_back(factors[next++])) {
      if (next == factors.size()) return std::nullopt;
      if (factors[next].batch()) {
        if (!std::exchange(missing.batch, false)) return std::nullopt;
        continue;
      }
      const int64_t size = std::min(missing.size, factors[next].size);
      if (size == 1 || missing.size % size != 0 || !SplitAt(factors, next, size)) {
        return std::nullopt;
      }
      missing.size /= size;
    }
  }
  return next == factors.size() ? std::optional(result) : std::nullopt;
}

View Expanded(View view, const Extents& extents) {
  Require(view.dims.size() <= extents.size());
  view.dims.insert(view.dims.begin(), extents.size() - view.dims.size(), Dim());
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    Dim& dim = view.dims[axis];
    if (ExtentOf(dim) == extents[axis]) continue;
    Require(dim.empty() && !(extents[axis].batch && view.HasBatch()));
    dim = DimOf(extents[axis].size, 0);
    if (extents[axis].batch) dim.insert(dim.begin(), {.size = Factor::kBatch});
  }
  return view;
}

void Align(std::span<View* const> views, int own) {
  std::vector<View*> present;
  int rank = own;
  for (View* view : views) {
    if (!view->present()) continue;
    present.push_back(&(*view = Simplified(*view)));
    rank = std::max(rank, view->rank());
  }
  for (View* view : present) view->dims.insert(view->dims.begin(), rank - view->rank(), Dim());
  for (int axis = 0; axis < rank - own; ++axis) {
    std::vector<Dim*> dims(present.size());
    std::ranges::transform(present, dims.begin(), [&](View* view) { return &view->dims[axis]; });
    AlignDims(std::move(dims));
  }
  // A second factor for the batch would pair each sample with every other.
  for (const View* view : present) {
    Require(std::ranges::count(FactorsOf(*view), Factor::kBatch, &Factor::size) <= 1);
  }
}

}  // namespace podring::strided
