// Builder's attention. A model may spell it as a product, any scaling and masking, a softmax,
// dropout and a second product, so each of those notes what it would mean for attention.
#include <array>
#include <limits>

#include "executor/engine/strided/lowering/builder.h"

namespace podring::strided {

View Builder::Attention(Scores scores, const View& value) {
  const auto rows = [&](const View& x) { return Contiguous(Plain(x, -2), -1); };
  View values = rows(value);
  scores.query = rows(scores.query);
  scores.key = rows(scores.key);
  Require(scores.query.size(-1) == scores.key.size(-1) && scores.key.size(-2) == values.size(-2));
  for (View* mask : {&scores.bias, &scores.mask}) {
    if (!mask->present()) continue;
    while (mask->rank() < 2) *mask = Unsqueezed(*mask, 0);
    Extents extents = Leading(*mask, 2).extents();
    extents.insert(extents.end(), {{.size = scores.query.size(-2)}, {.size = values.size(-2)}});
    *mask = Plain(Plain(Expanded(*mask, extents), -1), -2);
    if (mask->stride(-2) != 0) *mask = Contiguous(*mask, -2);
  }
  Align(std::array{&scores.query, &scores.key, &values, &scores.bias, &scores.mask}, /*own=*/2);
  const View out = AllocateRows(scores.query, values.size(-1));
  Require(out.HasBatch() || scores.dropout.probability == 0);
  Emit(MakeAttention(scores, values, out));
  return Simplified(out);
}

// The heads may have been regrouped since, as from [batch * heads] to [batch, heads].
std::optional<Builder::PartialAttention> Builder::AttentionBehind(const View& x) const {
  const auto found = attentions_.find(x.buffer);
  if (found == attentions_.end() || x.rank() < 2) return std::nullopt;
  PartialAttention partial = found->second;
  const Extents heads = Leading(partial.result, 2).extents();
  if (Reshaped(partial.result, x.extents()) != Simplified(x) ||
      ExtentOf(x.dim(-1)) != ExtentOf(partial.result.dim(-1)) ||
      ExtentOf(x.dim(-2)) != ExtentOf(partial.result.dim(-2))) {
    return std::nullopt;
  }
  Scores& scores = partial.scores;
  for (View* part : {&scores.query, &scores.key, &scores.bias, &scores.mask}) {
    if (!part->present() || x.extents() == partial.result.extents()) continue;
    const auto with = [&](Extents leading) {
      leading.insert(leading.end(), {ExtentOf(part->dim(-2)), ExtentOf(part->dim(-1))});
      return leading;
    };
    const std::optional<View> regrouped =
        Reshaped(Expanded(*part, with(heads)), with(Leading(x, 2).extents()));
    if (!regrouped) return std::nullopt;
    *part = *regrouped;
  }
  return partial;
}

// None unless `x` is before its softmax, and no broadcast has enlarged it on the way to `result`.
std::optional<Builder::PartialAttention> Builder::ScoresBehind(const View& x,
                                                               const View& result) const {
  std::optional<PartialAttention> partial = AttentionBehind(x);
  if (!partial || partial->normalized || x.extents() != result.extents()) return std::nullopt;
  partial->result = result;
  return partial;
}

void Builder::NoteScale(const View& x, double scale, const View& result) {
  std::optional<PartialAttention> partial = ScoresBehind(x, result);
  if (!partial) return;
  Scores& scores = partial->scores;
  scores.scale = static_cast<float>(scores.scale * scale);
  scores.fill = static_cast<float>(scores.fill * scale);
  if (scores.bias.present()) scores.bias = Affine(scores.bias, scale);
  attentions_[result.buffer] = *partial;
}

void Builder::NoteBias(const View& x, const View& bias, const View& result) {
  std::optional<PartialAttention> partial = ScoresBehind(x, result);
  if (!partial) return;
  Scores& scores = partial->scores;
  if (scores.mask.present() && scores.fill != -std::numeric_limits<float>::infinity()) return;
  const View expanded = Expanded(bias, result.extents());
  scores.bias =
      scores.bias.present() ? Map({.code = Function::kAdd}, scores.bias, expanded) : expanded;
  attentions_[result.buffer] = *partial;
}

void Builder::NoteFill(const View& x, const View& mask, float value, const View& result) {
  std::optional<PartialAttention> partial = ScoresBehind(x, result);
  if (!partial) return;
  Scores& scores = partial->scores;
  if (scores.mask.present() && scores.fill != value) return;
  const View expanded = Expanded(mask, result.extents());
  scores.mask = scores.mask.present() ? Add(scores.mask, expanded) : expanded;
  scores.fill = value;
  attentions_[result.buffer] = *partial;
}

void Builder::NoteSoftmax(const View& x, const View& result) {
  std::optional<PartialAttention> partial = ScoresBehind(x, result);
  if (!partial) return;
  partial->normalized = true;
  attentions_[result.buffer] = *partial;
}

void Builder::NoteDropout(const View& x, const DropoutSpec& dropout, const View& result) {
  std::optional<PartialAttention> partial = AttentionBehind(x);
  if (!partial || !partial->normalized || partial->scores.dropout.probability > 0) return;
  partial->result = result;
  partial->scores.dropout = dropout;
  attentions_[result.buffer] = *partial;
}

}  // namespace podring::strided
