// Buffers, layouts and elementwise ops.
#include "executor/engine/strided/lowering/builder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "executor/engine/strided/ir/loops.h"

namespace podring::strided {
namespace {

auto Factors(View& view) { return std::views::join(view.dims); }

int64_t DistinctValues(View view) {
  int64_t count = 1;
  for (const Factor factor : Factors(view)) {
    if (!factor.batch() && factor.stride != 0) count *= factor.size;
  }
  return view.present() ? count : 0;
}

}  // namespace

View Unordered(View view) {
  for (Factor& factor : Factors(view)) factor.stride = 0;
  return view;
}

void Builder::Emit(OpPointer op) {
  op->layer = layer_;
  program_.ops.push_back(std::move(op));
}

// The shape's strides give the order in memory. A factor with a stride of 0 keeps its place among
// the others, and one with kRepeats takes no memory.
View Builder::Allocate(View shape) {
  std::vector<Factor*> places;
  Factor* batch = nullptr;
  for (Factor& factor : Factors(shape)) {
    if (factor.stride == kRepeats) {
      factor.stride = 0;
    } else if (factor.batch()) {
      batch = &factor;
    } else {
      places.push_back(&factor);
    }
  }
  auto ordered = places | std::views::filter([](Factor* factor) { return factor->stride > 0; });
  std::vector<Factor*> sorted(ordered.begin(), ordered.end());
  std::ranges::stable_sort(sorted, std::greater(), &Factor::stride);
  std::ranges::copy(sorted, ordered.begin());
  int64_t size = 1;
  for (Factor* factor : std::views::reverse(places)) {
    Require(factor->size <= kMaxStateFloats / size);
    factor->stride = std::exchange(size, size * factor->size);
  }
  if (batch != nullptr) batch->stride = size;
  program_.buffers.push_back({.size = size, .per_sample = batch != nullptr});
  return {.buffer = static_cast<int>(program_.buffers.size()) - 1, .dims = std::move(shape.dims)};
}

View Builder::AddBuffer(Buffer buffer, const Extents& extents) {
  const View view = Allocate(Expanded({}, extents));
  buffer.size = program_.buffers.back().size;
  buffer.per_sample = program_.buffers.back().per_sample;
  program_.buffers.back() = buffer;
  return view;
}

View Builder::Constant(double value) {
  return AddBuffer({.constant = static_cast<float>(value)}, {});
}

std::optional<float> Builder::ConstantIn(const View& x) const {
  return program_.buffers[x.buffer].constant;
}

bool Builder::IsDense(const View& x) const {
  const Buffer& buffer = program_.buffers[x.buffer];
  View dense = UnitsOf(x);
  for (Factor& factor : Factors(dense))
    factor.stride = factor.batch() ? buffer.size : factor.stride;
  return buffer.size == x.SampleSize() && x.dims == dense.dims;
}

void Builder::Copy(View from, View to) {
  Align(std::array{&from, &to});
  Emit(MakeMap({}, from, {}, {}, to));
}

View Builder::DenseCopy(const View& x) {
  const View copy = Simplified(Allocate(Unordered(x)));
  Copy(x, copy);
  return copy;
}

View Builder::Plain(const View& x, int axis) {
  const View plain = IsPlain(Simplified(x).dim(axis)) ? Simplified(x) : Dense(x);
  Require(IsPlain(plain.dim(axis)));
  return plain;
}

View Builder::Contiguous(const View& x, int axis) {
  View simple = Simplified(x);
  if (IsPlain(simple.dim(axis)) && simple.stride(axis) == 1) return simple;
  View& copy = contiguous_[{simple, axis}];
  if (copy.present()) return copy;
  View shape = Transposed(simple, axis, -1);
  Require(!ExtentOf(shape.dims.back()).batch);
  for (Factor& factor : Factors(shape)) factor.stride = factor.stride == 0 ? kRepeats : 0;
  shape.dims.back() = DimOf(shape.size(-1), 0);
  copy = Simplified(Transposed(Allocate(shape), axis, -1));
  Copy(simple, copy);
  return copy;
}

View Builder::Reshape(const View& x, const Extents& extents) {
  std::optional<View> view = Reshaped(x, extents);
  if (!view) view = Reshaped(Dense(x), extents);
  Require(view.has_value());
  return *view;
}

View Builder::Slice(const View& x, int axis, int64_t first, int64_t count, int64_t step) {
  if (ExtentOf(x.dim(axis)) == Extent{.size = count}) return x;
  // A causal convolution is often a padded one with its end cut off, which need not be computed.
  const auto found = convolutions_.find(x.buffer);
  if (found != convolutions_.end() && found->second.result == x && axis == x.rank() - 1 &&
      step == 1) {
    Convolution whole = found->second;
    whole.window.padding -= first * whole.window.stride;
    return Conv1d(whole.x, whole.weight, whole.bias, whole.window, count);
  }
  return Sliced(Plain(x, axis), axis, first, count, step);
}

View Builder::Unfold(const View& x, int axis, int64_t size, int64_t step, int64_t dilation) {
  View view = Plain(x, axis);
  const int64_t span = (size - 1) * dilation + 1;
  Require(size >= 1 && step >= 1 && dilation >= 1 && span <= view.size(axis));
  view.dims.push_back(DimOf(size, dilation * view.stride(axis)));
  return Sliced(view, axis, 0, (view.size(axis) - span) / step + 1, step);
}

View Builder::Join(std::vector<View> parts, int axis) {
  std::vector<View*> all;
  int64_t length = 0;
  for (View& part : parts) {
    all.push_back(&(part = Transposed(Plain(part, axis), axis, -1)));
    length += part.size(-1);
  }
  Align(all, /*own=*/1);
  View shape = std::ranges::max(parts, {}, DistinctValues);
  shape.dims.back() = DimOf(length, shape.size(-1) > 1 ? shape.stride(-1) : 0);
  const View whole = Allocate(Transposed(shape, axis, -1));
  for (int64_t first = 0; const View& part : parts) {
    Copy(Transposed(part, axis, -1), Sliced(whole, axis, first, part.size(-1)));
    first += part.size(-1);
  }
  return Simplified(whole);
}

View Builder::Pad(const View& x, int axis, int64_t before, int64_t after, float value) {
  if (before == 0 && after == 0) return x;
  const int64_t cut = std::max<int64_t>(-before, 0);
  const View source = Slice(x, axis, cut, x.size(axis) - cut + std::min<int64_t>(after, 0));
  const auto border = [&](int64_t size) {
    Extents extents = x.extents();
    extents[axis].size = size;
    return Expanded(Constant(value), extents);
  };
  std::vector parts = {source};
  if (before > 0) parts.insert(parts.begin(), border(before));
  if (after > 0) parts.push_back(border(after));
  const View result = Join(parts, axis);
  if (value == 0 && axis == x.rank() - 1) paddings_[result.buffer] = {result, source, before + cut};
  return result;
}

// The result is laid out like the largest operand, and repeats where all of them do.
View Builder::Apply(const MapSpec& spec, View a, View b, View c) {
  Align(std::array{&a, &b, &c});
  View shape = std::max({a, b, c}, [](const View& one, const View& other) {
    return DistinctValues(one) < DistinctValues(other);
  });
  for (int axis = 0; axis < shape.rank() && spec.dropout.probability == 0; ++axis) {
    for (size_t i = 0; i < shape.dims[axis].size(); ++i) {
      const auto repeats = [&](const View& x) {
        return !x.present() || x.dims[axis][i].stride == 0;
      };
      if (repeats(a) && repeats(b) && repeats(c)) shape.dims[axis][i].stride = kRepeats;
    }
  }
  const View out = Allocate(shape);
  Emit(MakeMap(spec, a, b, c, out));
  return Simplified(out);
}

View Builder::Map(const Function& function, const View& a, const View& b, const View& c) {
  return Apply({.function = function}, a, b, c);
}

View Builder::Affine(const View& x, double scale, double shift) {
  if (scale == 1 && shift == 0) return x;
  const View result =
      Map({.scale = static_cast<float>(scale), .shift = static_cast<float>(shift)}, x);
  if (shift == 0) NoteScale(x, scale, result);
  return result;
}

View Builder::Add(const View& x, const View& y, double y_scale) {
  if (y.rank() == 0 && ConstantIn(y)) return Affine(x, 1, y_scale * *ConstantIn(y));
  if (y_scale == 1) {
    // The later one's sources are the likelier to be in the cache.
    const auto [earlier, later] = std::minmax(x, y);
    if (const std::optional<View> fused = AddToScaled(later, earlier)) return *fused;
    if (const std::optional<View> fused = AddToScaled(earlier, later)) return *fused;
  }
  const View result = Map({.code = Function::kAdd, .scale = static_cast<float>(y_scale)}, x, y);
  if (y_scale == 1) {
    NoteBias(y, x, result);
    NoteBias(x, y, result);
  }
  return result;
}

View Builder::Multiply(const View& x, const View& y) {
  if (y.rank() == 0 && ConstantIn(y)) return Affine(x, *ConstantIn(y));
  if (const std::optional<View> gated = GateChannels(x, y)) return *gated;
  if (const std::optional<View> gated = GateChannels(y, x)) return *gated;
  return Map({.code = Function::kMultiply}, x, y);
}

View Builder::Divide(const View& x, const View& y) {
  if (y.rank() == 0 && ConstantIn(y)) return Affine(x, 1 / *ConstantIn(y));
  return Map({.code = Function::kDivide}, x, y);
}

View Builder::Unary(kernels::Instruction::Code code, const View& x,
                    kernels::Activation activation) {
  if (code == kernels::Instruction::kActivation) {
    if (const std::optional<View> fused = ActivateScaled(x, activation)) return *fused;
  }
  return Map({.code = Function::kUnary, .unary = {.code = code, .activation = activation}}, x);
}

View Builder::Equal(const View& x, double value) {
  // No larger integer rounds to it, so the comparison is exact for integers too.
  Require(std::abs(value) < 0x1p24);
  View& result = comparisons_[{x, value}];
  if (result.present()) return result;
  return result = Map({.code = Function::kEqual, .shift = static_cast<float>(value)}, Detached(x));
}

View Builder::Fill(const View& x, const View& mask, double value) {
  const auto fill = static_cast<float>(value);
  const View result = Map({.code = Function::kFill, .shift = fill}, x, Detached(mask));
  NoteFill(x, mask, fill, result);
  return result;
}

View Builder::Dropout(const View& x, const DropoutSpec& dropout) {
  if (dropout.probability == 0) return x;
  Require(dropout.probability > 0 && dropout.probability < 1 && x.HasBatch());
  const View result = Apply({.function = {.code = Function::kDropout}, .dropout = dropout}, x);
  NoteDropout(x, dropout, result);
  return result;
}

View Builder::Reduce(const Function& function, View a, View b, std::span<const int> axes,
                     bool batch) {
  if (a.Repeats()) a = DenseCopy(a);
  Align(std::array{&a, &b});
  View shape = a;
  for (const int axis : axes) {
    for (Factor& factor : shape.dims.at(axis)) {
      if (factor.batch() == batch) factor.stride = kRepeats;
    }
  }
  View sums = Allocate(shape);
  Emit(MakeMap({.function = function, .reduces = true}, a, b, {}, sums));
  for (Dim& dim : sums.dims) std::erase_if(dim, [](Factor factor) { return factor.stride == 0; });
  return Simplified(sums);
}

View Builder::Sum(const View& x, std::span<const int> axes, double scale) {
  return Affine(Reduce({}, x, {}, axes, /*batch=*/false), scale);
}

View Builder::BatchMean(const Function& function, const View& a, const View& b) {
  const auto all = std::views::iota(0, a.rank());
  return Reduce(function, a, b, std::vector(all.begin(), all.end()), /*batch=*/true);
}

}  // namespace podring::strided
