// Attention, for one head and a tile of its queries at a time. The scores never leave the cache,
// and backward computes them again.
#include <algorithm>
#include <limits>

#include "executor/engine/strided/ir/loops.h"
#include "executor/engine/strided/ops/ops.h"

namespace podring::strided {
namespace {

class Attention final : public Op {
 public:
  Attention(const Scores& scores, const View& value, const View& out)
      : Op({{out, Operand::kOutput},
            {scores.query},
            {scores.key, Operand::kAddedInput},
            {value, Operand::kAddedInput},
            {scores.bias, Operand::kAddedInput},
            {Detached(scores.mask)}}),
        settings_(scores),
        queries_(out.size(-2)),
        keys_(value.size(-2)),
        width_(scores.query.size(-1)),
        value_width_(value.size(-1)),
        loops_(Heads(), Loops::Leaves::kNothing, /*by_sample=*/true) {}

  std::string name() const override { return "attention"; }
  bool heavy() const override { return true; }
  bool NeedsValues(int operand) const override { return operand != kOut; }

  Needs Bind(const Machine& machine, int64_t /*most_samples*/) override {
    return {.scratch_floats = 2 * tile_floats() +
                              machine.kernels.packed_floats(keys_, std::max(width_, value_width_))};
  }

  void Forward(const Frame& frame) override {
    loops_.ForEach(frame.samples.size(), [&](const Loops::Block& head) {
      const Matrix values = Packed(frame, Values(frame, head, kValue), value_width_);
      for (int64_t first = 0; first < queries_; first += kernels::kQueryTile) {
        const kernels::AttentionArgs tile = Score(frame, head, first);
        frame.kernels.attend(tile);
        frame.Gemm({.m = tile.queries,
                    .n = value_width_,
                    .k = tile.keys,
                    .a = Transposed(ByKey(tile.scores)),
                    .b = values,
                    .c = Values(frame, head, kOut, first),
                    .packed_k = keys_});
      }
    });
  }

  void Backward(const Frame& frame) override {
    loops_.ForEach(frame.samples.size(), [&](const Loops::Block& head) {
      const Matrix keys = Packed(frame, Values(frame, head, kKey), width_);
      for (int64_t first = 0; first < queries_; first += kernels::kQueryTile) {
        Differentiate(frame, head, first, keys);
      }
    });
  }

 private:
  using Matrix = kernels::Matrix;
  enum { kOut, kQuery, kKey, kValue, kBias, kMask, kHeads };

  std::vector<View> Heads() const {
    std::vector<View> heads(kHeads + 1, UnitsOf(Leading(view(kOut), 2)));
    for (int i = 0; i < kHeads; ++i) heads[i] = Leading(view(i), 2);
    return heads;
  }

  int64_t tile_floats() const { return keys_ * kernels::kQueryTile; }
  static Matrix ByKey(float* tile) { return {tile, kernels::kQueryTile, 1}; }

  // One head's part of an operand, from a row on. An absent operand gives a null one.
  Matrix From(const Loops::Block& head, int operand, float* data, int64_t row) const {
    if (data == nullptr) return {};
    return MatrixOf(view(operand), head.At(operand, data) + row * view(operand).stride(-2));
  }
  Matrix Values(const Frame& frame, const Loops::Block& head, int operand, int64_t row = 0) const {
    return From(head, operand, frame.Values(operands[operand]), row);
  }
  Matrix Gradient(const Frame& frame, const Loops::Block& head, int operand,
                  int64_t row = 0) const {
    return From(head, operand, frame.Gradient(operands[operand]), row);
  }

  Matrix Packed(const Frame& frame, Matrix by_key, int64_t width) const {
    float* packed = frame.scratch + 2 * tile_floats();
    frame.kernels.pack(by_key, keys_, width, packed, /*part=*/0, /*parts=*/1);
    return {.data = packed};
  }

  // Leaves out the last keys if none of the tile's queries sees them, as with padding.
  int64_t KeysSeen(const kernels::AttentionArgs& tile) const {
    int64_t keys = std::min(keys_, tile.diagonal + tile.queries);
    if (tile.mask.data == nullptr || tile.fill != -std::numeric_limits<float>::infinity()) {
      return keys;
    }
    const auto is_hidden = [&](int64_t key) {
      const float* row = tile.mask.data + key * tile.mask.row;
      const float* end = row + (tile.mask.column == 0 ? 1 : tile.queries);
      return std::find(row, end, 0.0F) == end;
    };
    while (keys > 1 && is_hidden(keys - 1)) --keys;
    return keys;
  }

  kernels::AttentionArgs Score(const Frame& frame, const Loops::Block& head, int64_t first) const {
    kernels::AttentionArgs tile = {
        .queries = std::min(kernels::kQueryTile, queries_ - first),
        .scores = frame.scratch,
        .bias = Transposed(Values(frame, head, kBias, first)),
        .mask = Transposed(Values(frame, head, kMask, first)),
        .fill = settings_.fill,
        .diagonal = settings_.causal ? first : keys_,
        .dropout = settings_.dropout.For(frame.pass, frame.samples.begin + head.sample),
        .unit = (head.offsets[kHeads] * queries_ + first) * keys_,
        .units_per_query = keys_};
    tile.keys = KeysSeen(tile);
    frame.Gemm({.m = tile.keys,
                .n = tile.queries,
                .k = width_,
                .a = Values(frame, head, kKey),
                .b = Transposed(Values(frame, head, kQuery, first)),
                .c = ByKey(tile.scores),
                .alpha = settings_.scale});
    return tile;
  }

  void Differentiate(const Frame& frame, const Loops::Block& head, int64_t first,
                     Matrix packed_keys) const {
    const kernels::AttentionArgs tile = Score(frame, head, first);
    const Matrix slopes = ByKey(frame.scratch + tile_floats());
    const Matrix dout = Gradient(frame, head, kOut, first);
    frame.Gemm({tile.keys, tile.queries, value_width_, Values(frame, head, kValue),
                Transposed(dout), slopes});
    frame.kernels.attend_backward(tile, slopes.data);
    if (HasGradient(kValue)) {
      frame.Gemm({tile.keys, value_width_, tile.queries, ByKey(tile.scores), dout,
                  Gradient(frame, head, kValue), /*accumulate=*/true});
    }
    if (HasGradient(kKey)) {
      frame.Gemm({tile.keys, width_, tile.queries, slopes, Values(frame, head, kQuery, first),
                  Gradient(frame, head, kKey), /*accumulate=*/true, settings_.scale});
    }
    if (HasGradient(kQuery)) {
      frame.Gemm({.m = tile.queries,
                  .n = width_,
                  .k = tile.keys,
                  .a = Transposed(slopes),
                  .b = packed_keys,
                  .c = Gradient(frame, head, kQuery, first),
                  .accumulate = operands[kQuery].accumulate,
                  .alpha = settings_.scale,
                  .packed_k = keys_});
    }
    frame.AddTo(Transposed(Gradient(frame, head, kBias, first)), slopes, tile.keys, tile.queries);
  }

  Scores settings_;
  int64_t queries_;
  int64_t keys_;
  int64_t width_;
  int64_t value_width_;
  Loops loops_;
};

}  // namespace

OpPointer MakeAttention(const Scores& scores, const View& value, const View& out) {
  return std::make_unique<Attention>(scores, value, out);
}

}  // namespace podring::strided
