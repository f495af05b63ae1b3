// Builder's ops that work on rows of features.
#include <algorithm>
#include <array>

#include "executor/engine/strided/lowering/builder.h"

namespace podring::strided {
namespace {

// Each value is rounded once, so it must take part in enough products.
bool PaysInBf16(const View& x, const View& weight) {
  constexpr int64_t kFewestFeatures = 128;
  constexpr int64_t kFewestRows = 8;  // Of a sample.
  const int64_t in = weight.size(1);
  const int64_t out = weight.size(0);
  const bool dense =
      std::max(weight.stride(0), weight.stride(1)) == (weight.stride(1) == 1 ? in : out);
  return dense && in % 2 == 0 && std::min(in, out) >= kFewestFeatures && x.HasBatch() &&
         x.SampleSize() >= kFewestRows * in;
}

bool IsWeight(const View& x) { return !x.HasBatch() && Leading(x, 2).SampleSize() == 1; }

}  // namespace

// For a result that has so many features for each row of `x`.
View Builder::AllocateRows(const View& x, int64_t features) {
  View shape = x;
  shape.dims.back() = DimOf(features, 0);
  return Allocate(shape);
}

// With plain last two dimensions, of which one is contiguous.
View Builder::AsMatrix(const View& x) {
  const View plain = Plain(Plain(x, -1), -2);
  return plain.stride(-2) == 1 && plain.stride(-1) != 0 ? plain : Contiguous(plain, -1);
}

// Of a weight or bias, which may be absent.
View Builder::AsVector(const View& x, int64_t size) {
  return x.present() ? Contiguous(Reshape(x, {{.size = size}}), 0) : x;
}

View Builder::Norm(bool centers, double epsilon, const View& x, const View& weight,
                   const View& bias) {
  const View rows = Contiguous(x, -1);
  const int64_t size = rows.size(-1);
  const View y = AllocateRows(rows, size);
  Emit(MakeNorm(centers, static_cast<float>(epsilon), rows, AsVector(weight, size),
                AsVector(bias, size), y));
  return Simplified(y);
}

View Builder::Softmax(const View& x, bool logarithm) {
  const View rows = Contiguous(x, -1);
  const View y = AllocateRows(rows, rows.size(-1));
  Emit(MakeSoftmax(logarithm, rows, y));
  if (!logarithm) NoteSoftmax(x, Simplified(y));
  return Simplified(y);
}

View Builder::CrossEntropy(const View& x, const View& targets, int64_t ignored, double smoothing) {
  View rows = Contiguous(x, -1);
  View classes = Unsqueezed(targets, targets.rank());
  Require(rows.size(-1) < 1 << 24 && std::abs(ignored) < 1 << 24);  // Floats hold the classes.
  Align(std::array{&rows, &classes}, /*own=*/1);
  const View losses = AllocateRows(rows, 1);
  Emit(MakeCrossEntropy(ignored, static_cast<float>(smoothing), rows, classes,
                        AllocateRows(rows, 1), losses));
  return Simplified(Leading(losses, 1));
}

View Builder::Linear(const View& x, const View& weight, const View& bias) {
  Require(weight.rank() == 2 && !weight.HasBatch() && x.size(-1) == weight.size(1));
  const View matrix = AsMatrix(weight);
  const View vector = AsVector(bias, matrix.size(0));
  View rows = Contiguous(x, -1);
  const bool bf16 = options_.bf16 && PaysInBf16(rows, matrix);
  if (bf16 && (rows.Repeats() || !rows.Covers(program_.buffers[rows.buffer].size))) {
    rows = DenseCopy(rows);
  }
  const View y = AllocateRows(rows, matrix.size(0));
  if (!bf16) {
    Emit(MakeLinear(rows, matrix, vector, y));
    return Simplified(y);
  }
  View& rounded = rounded_[rows];
  if (!rounded.present()) {
    rounded = AllocateRows(rows, rows.size(-1) / 2);
    Emit(MakeRounding(rows, rounded));
  }
  Emit(MakeBf16Linear(rows, rounded, matrix, vector, y));
  return Simplified(y);
}

View Builder::Matmul(const View& a, const View& b) {
  Require(a.rank() >= 2 && b.rank() >= 2 && ExtentOf(a.dim(-1)) == ExtentOf(b.dim(-2)));
  const auto by_weight = [&](View x, View weight) {
    while (x.rank() < weight.rank()) x = Unsqueezed(x, 0);
    weight.dims.erase(weight.dims.begin(), weight.dims.end() - 2);
    return Linear(x, weight, {});
  };
  if (IsWeight(b)) return by_weight(a, Transposed(b, -1, -2));
  if (IsWeight(a)) return Transposed(by_weight(Transposed(b, -1, -2), a), -1, -2);
  const std::optional<PartialAttention> weights = AttentionBehind(a);
  std::array heads = {Leading(a, 2), Leading(b, 2)};
  Align(std::array{&heads[0], &heads[1]});
  // Heads that share their weights must also share those weights' dropout.
  if (weights && weights->normalized && heads[0].SampleSize() == Leading(a, 2).SampleSize()) {
    return Attention(weights->scores, b);
  }

  View left = AsMatrix(a);
  View right = AsMatrix(b);
  Align(std::array{&left, &right}, /*own=*/2);
  const View product = AllocateRows(Unordered(left), right.size(-1));
  Emit(MakeMatmul(left, right, product));
  const View result = Simplified(product);
  attentions_[result.buffer] = {result, {.query = left, .key = Transposed(right, -1, -2)}};
  return result;
}

View Builder::Conv1d(const View& x, const View& weight, const View& bias, kernels::Slide window,
                     int64_t length) {
  Require(x.rank() >= 2 && weight.rank() == 3 && !weight.HasBatch() &&
          x.size(-2) == weight.size(1));
  if (const auto found = paddings_.find(x.buffer);
      found != paddings_.end() && found->second.result == x) {
    window.padding += found->second.before;
    return Conv1d(View(found->second.source), weight, bias, window, length);
  }
  const View rows = Contiguous(Plain(Transposed(x, -1, -2), -2), -1);
  const View by_tap = Permuted(weight, std::array{2, 0, 1});
  const View taps = Contiguous(Plain(Plain(by_tap, 0), 1), -1);
  View shape = Unordered(rows);
  shape.dims[shape.rank() - 2] = DimOf(length, 0);
  const View y = AllocateRows(shape, taps.size(1));
  Emit(MakeConv1d(window, rows, taps, AsVector(bias, taps.size(1)), y));
  const View result = Simplified(Transposed(y, -1, -2));
  convolutions_[result.buffer] = {result, x, weight, bias, window};
  return result;
}

View Builder::Recur(const View& x, RecurrentLayer& layer) {
  const auto bias = [&](size_t i) {
    return i < layer.parameters.size() ? layer.parameters[i] : View();
  };
  // Only a GRU tells the two biases apart.
  const bool one_bias = bias(3).present() && layer.kind != kernels::CellArgs::kGru;
  const View terms =
      Linear(Plain(x, 1), layer.parameters[0], one_bias ? Add(bias(2), bias(3)) : bias(2));
  const int64_t steps = terms.size(1);
  Recurrence loop = {.kind = layer.kind,
                     .reverse = layer.reverse,
                     .gates = Dense(terms),
                     .weight = Contiguous(AsMatrix(layer.parameters[1]), -1),
                     .bias = one_bias ? View() : AsVector(bias(3), terms.size(2))};
  const int64_t gates = layer.kind == kernels::CellArgs::kLstm  ? 4
                        : layer.kind == kernels::CellArgs::kGru ? 3
                                                                : 1;
  Require(x.HasBatch() && ExtentOf(x.dim(0)).batch && loop.weight.size(0) == terms.size(2) &&
          terms.size(2) == gates * loop.weight.size(1));
  if (layer.lengths.present()) {
    loop.lengths = Allocate(Leading(Unordered(loop.gates), 2));
    Copy(layer.lengths, loop.lengths);
  }
  View shape = Unordered(loop.gates);
  shape.dims[1] = DimOf(steps + 1, 0);
  loop.hidden = AllocateRows(shape, loop.weight.size(1));
  if (gates > 1) loop.cell = AllocateRows(shape, loop.weight.size(1));
  for (size_t i = 0; i < layer.states.size(); ++i) {
    const View& history = i == 0 ? loop.hidden : loop.cell;
    Copy(layer.states[i], Selected(history, 1, layer.reverse ? steps : 0));
    layer.states[i] = Selected(history, 1, layer.reverse ? 0 : steps);
  }
  Emit(MakeRecurrence(loop));
  return Sliced(loop.hidden, 1, layer.reverse ? 0 : 1, steps);
}

}  // namespace podring::strided
