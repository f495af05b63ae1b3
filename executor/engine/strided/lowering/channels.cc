// Builder's ops that go by channel. A norm's scale and shift take a residual and an activation
// into their pass over the values, if those are channels-last.
#include <algorithm>
#include <array>
#include <utility>

#include "executor/engine/strided/lowering/builder.h"

namespace podring::strided {
namespace {

// Of [image, channel, ...]: whether it is the same for all of an image's pixels.
bool GoesByChannel(const View& factor, const View& x) {
  const Extents own = factor.extents();
  return factor.rank() == x.rank() &&
         std::all_of(own.begin() + 2, own.end(), [](Extent extent) { return extent == Extent(); });
}

}  // namespace

bool Builder::IsChannelsLast(const View& x) const {
  return x.rank() > 2 && x.SampleSize() > x.size(0) * x.size(1) && IsPlain(x.dim(1)) &&
         x.size(1) > 1 && x.stride(1) == 1 && IsDense(MovedLast(x, 1));
}

const ScaleShift* Builder::ScalingBehind(const View& x) const {
  const auto found = scalings_.find(x.buffer);
  return found != scalings_.end() && found->second.result == x ? &found->second.terms : nullptr;
}

View Builder::EmitScaleShift(ScaleShift terms) {
  const auto as_rows = [&](const View& v) {
    if (!v.present()) return v;
    View rows = MovedLast(v, 1);
    if (rows.dims.back().empty()) rows.dims.back() = DimOf(terms.x.size(1), 0);
    return Contiguous(rows, -1);
  };
  ScaleShift rows = {as_rows(terms.x), as_rows(terms.scale), as_rows(terms.shift),
                     as_rows(terms.residual), terms.activation};
  Align(std::array{&rows.x, &rows.scale, &rows.shift, &rows.residual}, /*own=*/1);
  const View y = AllocateRows(rows.x, terms.x.size(1));
  Emit(MakeScaleShift(rows, y));
  View result = Leading(Simplified(y), 1);
  result.dims.insert(result.dims.begin() + 1, y.dims.back());
  if (terms.activation.kind == kernels::Activation::kIdentity) {
    scalings_[result.buffer] = {result, std::move(terms)};
  }
  return result;
}

View Builder::ScaleChannels(const View& x, const View& scale, const View& shift) {
  if (IsChannelsLast(x)) return EmitScaleShift({.x = x, .scale = scale, .shift = shift});
  return Map({.code = Function::kMultiplyAdd}, x, scale, shift);
}

std::optional<View> Builder::ActivateScaled(const View& x, kernels::Activation activation) {
  const ScaleShift* terms = ScalingBehind(x);
  if (terms == nullptr) return std::nullopt;
  return EmitScaleShift({terms->x, terms->scale, terms->shift, terms->residual, activation});
}

std::optional<View> Builder::AddToScaled(const View& x, const View& residual) {
  const ScaleShift* terms = ScalingBehind(x);
  if (terms == nullptr || terms->residual.present() || residual.extents() != x.extents() ||
      !IsChannelsLast(residual)) {
    return std::nullopt;
  }
  return EmitScaleShift({terms->x, terms->scale, terms->shift, residual});
}

// As squeeze-and-excite and stochastic depth do.
std::optional<View> Builder::GateChannels(const View& x, const View& gate) {
  if (!IsChannelsLast(x) || !GoesByChannel(gate, x) || x.size(0) < gate.size(0) ||
      ExtentOf(gate.dim(1)).batch || (gate.HasBatch() && !ExtentOf(x.dim(0)).batch)) {
    return std::nullopt;
  }
  if (const ScaleShift* terms = ScalingBehind(x); terms != nullptr && !terms->residual.present()) {
    const ScaleShift own = *terms;
    const View scale = Multiply(own.scale, gate);
    return EmitScaleShift({own.x, scale, own.shift.present() ? Multiply(own.shift, gate) : View()});
  }
  View result = EmitScaleShift({.x = x, .scale = gate});
  program_.ops.back()->serves_next = true;
  return result;
}

Builder::Moments Builder::MomentsOf(const View& x, std::span<const int> axes) {
  int64_t count = 1;
  for (const int axis : axes) count *= x.size(axis);
  // Whether the axes are an image's pixels, and axis 0 only where that is just the batch.
  const bool by_image = std::ranges::count(axes, 1) == 0 && x.rank() > 2 &&
                        std::ranges::count(axes, 0) == std::ssize(axes) - (x.rank() - 2) &&
                        count * x.size(0) * x.size(1) == x.SampleSize();
  if (by_image && IsChannelsLast(x)) {
    const View rows = MovedLast(x, 1);
    View shape = rows;
    for (int axis = 1; axis + 1 < shape.rank(); ++axis) {
      for (Factor& factor : shape.dims[axis]) factor.stride = kRepeats;
    }
    Moments moments = {Allocate(shape), Allocate(shape)};
    Emit(MakeMoments(rows, moments.mean, moments.variance));
    for (View* moment : {&moments.mean, &moments.variance}) {
      const std::vector<Dim> dims = std::exchange(moment->dims, std::vector<Dim>(x.rank()));
      moment->dims[0] = dims.front();
      moment->dims[1] = dims.back();
    }
    return moments;
  }

  const double share = 1 / static_cast<double>(count);
  const View mean = Sum(x, axes, share);
  // The deviations add up to 0, and so does the gradient that they would give the mean.
  View spread = Detached(mean);
  for (const int axis : axes) {
    const Dim own = std::exchange(spread.dims[axis], Unordered(x).dims[axis]);
    std::ranges::replace_if(spread.dims[axis], &Factor::batch, own.empty() ? Factor() : own[0]);
  }
  const Function deviation = {.code = Function::kDeviation, .scale = static_cast<float>(share)};
  return {mean, Reduce(deviation, x, spread, axes, /*batch=*/false)};
}

}  // namespace podring::strided
