// Products, attention and recurrent layers.
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <string>

#include "executor/engine/strided/lowering/rule.h"

namespace podring::strided {
namespace {

Views LowerLinear(Builder& b, const Call& c) {
  const View x = c.Self();
  const View weight = c.Tensor("weight");
  return {b.Linear(x, weight, c.Tensor("bias"))};
}

// By torch.matmul's rules for vectors.
Views LowerMatmul(Builder& b, const Call& c) {
  View x = c.Tensor(0);
  View y = c.Tensor(1);
  if (x.rank() == 1) x = Unsqueezed(x, 0);
  if (y.rank() == 1) y = Unsqueezed(y, 1);
  return {b.Reshape(b.Matmul(x, y), c.Result())};
}

Views AddMatmul(Builder& b, const Call& c) {
  const View added = c.Self();
  const View x = c.Tensor(1);
  const View y = c.Tensor(2);
  const double beta = c.Number("beta");
  if (c.Is({"addmm"}) && beta == 1 && c.Number("alpha") == 1 &&
      added.extents() == Extents{ExtentOf(y.dim(-1))}) {
    return {b.Linear(x, Transposed(y, 0, 1), added)};
  }
  const View product = b.Affine(b.Matmul(x, y), c.Number("alpha"));
  return {beta == 0 ? product : b.Add(product, b.Affine(added, beta))};
}

// The axes that `letters` name in the order of `wanted`, with a length of 1 for one that it lacks.
View Arranged(View x, std::string_view letters, std::string_view wanted) {
  Require(x.rank() == std::ssize(letters));
  const std::vector<Dim> dims = std::exchange(x.dims, {});
  for (const char letter : wanted) {
    const size_t axis = letters.find(letter);
    Require(axis == letters.rfind(letter));
    x.dims.push_back(axis == letters.npos ? Dim() : dims[axis]);
  }
  return x;
}

// Of two operands, as a batched product. Its rows and columns are the last axes of the result
// that only one of them has.
Views Einsum(Builder& b, const Call& c) {
  const Views operands = c.Tensors("tensors");
  const std::string equation =
      absl::StrReplaceAll(c.Arg("equation").text(), {{" ", ""}, {"->", ","}});
  const std::vector<std::string> letters = absl::StrSplit(equation, ',');
  Require(operands.size() == 2 && letters.size() == 3 && equation.find('.') == equation.npos);
  const auto has = [&](int term, char letter) {
    return letters[term].find(letter) != std::string::npos;
  };
  std::string leading = letters[2];
  std::array<char, 2> own = {'<', '>'};
  std::string summed;
  for (const int side : {0, 1}) {
    for (int axis = 0; const char letter : letters[side]) {
      const bool batch = ExtentOf(operands[side].dim(axis++)).batch;
      Require(has(2, letter) || (has(1 - side, letter) && !batch));
      if (!has(2, letter) && side == 0) summed += letter;
      if (has(2, letter) && !has(1 - side, letter) && !batch) own.at(side) = letter;
    }
    std::erase(leading, own.at(side));
  }
  const auto matrix = [&](int side) {
    const View x = Arranged(operands[side], letters[side], leading + own.at(side) + summed);
    Extents extents = Leading(x, static_cast<int>(summed.size())).extents();
    extents.push_back(
        {.size = x.SampleSize() / Leading(x, static_cast<int>(summed.size())).SampleSize()});
    return b.Reshape(x, extents);
  };
  const View left = matrix(0);
  const View product = b.Matmul(left, Transposed(matrix(1), -1, -2));
  return {Arranged(product, leading + own[0] + own[1], letters[2])};
}

Views LowerAttention(Builder& b, const Call& c) {
  Scores scores = {.query = c.Tensor("query"),
                   .key = c.Tensor("key"),
                   .fill = -std::numeric_limits<float>::infinity(),
                   .causal = c.Arg("is_causal").flag(),
                   .dropout = c.Dropout(c.Number("dropout_p"))};
  View value = c.Tensor("value");
  scores.scale = static_cast<float>(
      c.Has("scale") ? c.Number("scale")
                     : 1 / std::sqrt(static_cast<double>(scores.query.size(-1))));
  if (c.TypeOf(c.Arg("attn_mask")) == DType::kBool) {
    scores.mask = b.Equal(c.Tensor("attn_mask"), 0);
  } else {
    scores.bias = c.Tensor("attn_mask");
  }
  for (View* shared : {&scores.key, &value}) {
    if (!c.Arg("enable_gqa").flag()) break;
    const int64_t sharers = scores.query.size(-3) / shared->size(-3);
    shared->dims[shared->rank() - 3].push_back({.size = sharers});
  }
  return {b.Attention(scores, value)};
}

kernels::CellArgs::Kind CellOf(std::string_view name) {
  using enum kernels::CellArgs::Kind;
  return name == "lstm" ? kLstm : name == "gru" ? kGru : name == "rnn_tanh" ? kTanh : kRelu;
}

Views Recurrent(Builder& b, const Call& c) {
  const bool packed = c.Has("lengths");
  const bool batch_first = packed || c.Arg("batch_first").flag();
  const Views parameters = c.Tensors("params");
  const Views first_states = c.Tensors("hx");
  const int64_t layers = c.Integer("num_layers");
  const int directions = c.Arg("bidirectional").flag() ? 2 : 1;
  const int64_t each = c.Arg("has_biases").flag() ? 4 : 2;
  Require(!c.Has("batch_sizes") && std::ssize(parameters) == layers * directions * each);
  DropoutSpec dropout = c.Dropout(c.Arg("train").flag() ? c.Number("dropout") : 0);

  View x = batch_first ? c.Self() : Transposed(c.Self(), 0, 1);
  std::vector<Views> last_states(first_states.size());
  for (int index = 0; index < layers * directions; index += directions) {
    Views outputs;
    for (int direction = 0; direction < directions; ++direction) {
      Builder::RecurrentLayer layer = {
          .kind = CellOf(packed ? c.Arg("kind").text() : BaseName(c.proto())),
          .reverse = direction == 1,
          .parameters = std::span(parameters).subspan((index + direction) * each, each),
          .lengths = c.Tensor("lengths")};
      for (const View& states : first_states) {
        layer.states.push_back(Selected(b.Plain(states, 0), 0, index + direction));
      }
      outputs.push_back(b.Recur(x, layer));
      for (size_t i = 0; i < last_states.size(); ++i) {
        last_states[i].push_back(Unsqueezed(layer.states[i], 0));
      }
    }
    x = directions == 1 ? outputs[0] : b.Join(outputs, 2);
    if (index + directions < layers * directions) x = b.Dropout(x, dropout);
    ++dropout.skipped;
  }
  Views results = {batch_first ? x : Transposed(x, 0, 1)};
  for (const Views& by_layer : last_states) results.push_back(b.Join(by_layer, 0));
  return results;
}

constexpr Rule kLayerRules[] = {
    {"linear", LowerLinear},
    {"matmul mm bmm mv", LowerMatmul},
    {"addmm baddbmm", AddMatmul},
    {"einsum", Einsum},
    {"scaled_dot_product_attention", LowerAttention},
    {"lstm gru rnn_tanh rnn_relu packed_rnn", Recurrent},
};

}  // namespace

std::span<const Rule> LayerRules() { return kLayerRules; }

}  // namespace podring::strided
