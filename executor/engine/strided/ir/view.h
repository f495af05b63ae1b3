// A tensor as strides over a buffer, so that reshaping, transposing and slicing move nothing.
//
// A buffer holds its samples one after another, wherever the model has put the batch. PyTorch's
// [time, batch * heads, width], for example, is the view [(time), (batch, heads), (width)].
#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <span>
#include <vector>

namespace podring::strided {

// Thrown at what strided stages cannot compute. Those calls then go to other stages.
struct Unsupported : std::exception {};
inline void Require(bool holds) {
  if (!holds) throw Unsupported();
}

// The length of a dimension: `size`, times the number of samples if `batch`.
struct Extent {
  int64_t size = 1;
  bool batch = false;

  friend bool operator==(Extent, Extent) = default;
};
using Extents = std::vector<Extent>;

// An evenly spaced part of a dimension. With a stride of 0, it repeats the same values.
struct Factor {
  static constexpr int64_t kBatch = -1;  // As a size. At most one factor of a view has it.

  int64_t size = 1;
  int64_t stride = 0;

  bool batch() const { return size == kBatch; }

  friend auto operator<=>(Factor, Factor) = default;
};

// From the outermost factor. A dimension of length 1 has none.
using Dim = std::vector<Factor>;

Extent ExtentOf(const Dim& dim);
Dim DimOf(int64_t size, int64_t stride);
// Whether one stride describes it for any batch.
inline bool IsPlain(const Dim& dim) { return dim.empty() || (dim.size() == 1 && !dim[0].batch()); }

struct View {
  int buffer = -1;  // None for an operand that is absent.
  int64_t offset = 0;
  std::vector<Dim> dims;
  bool detached = false;  // Whether no gradient flows back through it.

  bool present() const { return buffer >= 0; }
  int rank() const { return static_cast<int>(dims.size()); }
  Extents extents() const;

  // These two are of a plain dimension. A negative axis counts from the end.
  int64_t size(int axis) const { return ExtentOf(dim(axis)).size; }
  int64_t stride(int axis) const { return dim(axis).empty() ? 1 : dim(axis).back().stride; }
  const Dim& dim(int axis) const { return dims.at(axis < 0 ? axis + rank() : axis); }

  bool HasBatch() const;
  bool Repeats() const;
  int64_t SampleSize() const;
  // Whether it shows each of the `floats` of its buffer's sample exactly once.
  bool Covers(int64_t floats) const;

  friend auto operator<=>(const View&, const View&) = default;
};

// With neighbouring factors merged where that changes nothing.
View Simplified(View view);

View Permuted(View view, std::span<const int> order);
View Transposed(View view, int one, int other);
View MovedLast(View view, int axis);
View Unsqueezed(View view, int axis);
// Without its last dimensions.
View Leading(View view, int dropped);
View Detached(View view);

// These take a plain dimension.
View Sliced(View view, int axis, int64_t first, int64_t count, int64_t step = 1);
View Selected(View view, int axis, int64_t index);

// None if only a copy could give it.
std::optional<View> Reshaped(const View& view, const Extents& extents);
// As Tensor.expand.
View Expanded(View view, const Extents& extents);

// Broadcasts the views that are present to each other, and splits their factors until all have the
// same. Their last `own` dimensions stay as they are.
void Align(std::span<View* const> views, int own = 0);

}  // namespace podring::strided
