#include <algorithm>

#include "executor/engine/dropout_mask.h"
#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {
namespace {

class Dropout final : public TunedStage {
 public:
  Dropout(const StageContext& context, double probability)
      : TunedStage(context),
        id_(context.output_ids.front()),
        probability_(probability),
        mask_(context.arena.Allocate(Plane(input_, layout_.blocks))) {}

  std::string kernel() const override { return "vector dropout"; }

  void Forward(const Pass& pass) override {
    Share(input_.shape.size(), [&](int /*part*/, Range share) {
      // Each lane writes to the same lines, so these must stay in the cache.
      constexpr int64_t kRun = 128;
      for (int64_t first = share.begin; first < share.end; first += kRun) {
        FillUnits(pass, {.begin = first, .end = std::min(first + kRun, share.end)});
      }
    });
    kernels_.multiply(input_.values(), mask_.data(), length(), {.data = output_.values()});
  }

  void Backward(const Pass& /*pass*/) override {
    if (input_.gradient == nullptr) return;
    kernels_.multiply(output_.gradient, mask_.data(), length(), GradientSink(input_, 0));
  }

 private:
  int64_t length() const { return std::ssize(mask_) / layout_.lanes; }

  void FillUnits(const Pass& pass, Range units) const {
    for (int sample = 0; sample < pass.samples; ++sample) {
      FillMask(pass.dropout.Child(id_).Child(sample), probability_, KeptScale(probability_), units,
               layout_.lanes, &mask_[layout_.Offset(input_.shape, sample)]);
    }
  }

  int id_;
  double probability_;
  std::span<float> mask_;
};

}  // namespace

std::optional<Match> MatchDropout(const CallView& call) {
  const double probability = call.Number("p").value_or(1);
  if (!call.Is({"dropout"}) || !call.training() || !(probability >= 0) || probability >= 1 ||
      call.input() != call.output()) {
    return std::nullopt;
  }
  return Match{.make = Making<Dropout>(probability)};
}

}  // namespace podring::tuned
