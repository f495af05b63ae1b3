#include <ranges>

#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {
namespace {

class Concat final : public TunedStage {
 public:
  explicit Concat(const StageContext& context) : TunedStage(context), inputs_(context.inputs) {}

  std::string kernel() const override { return "vector concatenation"; }

  void Forward(const Pass& /*pass*/) override {
    ForEachRun([&](const Tensor& input, int64_t from, int64_t to, int64_t length) {
      kernels_.copy(input.values() + from, length, {.data = output_.values() + to});
    });
  }

  void Backward(const Pass& /*pass*/) override {
    ForEachRun([&](const Tensor& input, int64_t from, int64_t to, int64_t length) {
      if (input.gradient == nullptr) return;
      kernels_.copy(output_.gradient + to, length,
                    {.data = input.gradient + from, .accumulate = input.accumulate});
    });
  }

 private:
  // Calls move(input, its offset, the output's offset, length), from the last input to the first.
  // A value that is joined twice is shared out alike both times, so cores never meet.
  template <typename F>
  void ForEachRun(const F& move) const {
    workers_.Run([&](int part) {
      int64_t channel = output_.shape.channels;
      for (const Tensor& input : std::views::reverse(inputs_)) {
        channel -= input.shape.channels;
        const Range share = Range{.end = input.shape.size()}.Part(part, workers_.parts());
        const int64_t first = share.begin * layout_.lanes;
        for (int block = 0; block < layout_.blocks; ++block) {
          move(input, Plane(input, block) + first, Plane(output_, block, channel) + first,
               share.size());
        }
      }
    });
  }

  std::vector<Tensor> inputs_;
};

}  // namespace

std::optional<Match> MatchConcat(const CallView& call) {
  const CallView::Dims& output = call.output();
  if (!call.Is({"cat", "concat", "concatenate"}) || output.empty() || output.size() > 3 ||
      (call.Number("dim") != 1 && call.Number("dim") != -std::ssize(output))) {
    return std::nullopt;
  }
  Match match = {.make = Making<Concat>()};
  int64_t channels = 0;
  for (const proto::Argument& part : call.Arg("tensors").list().items()) {
    const std::optional<CallView::Dims> dims = call.BatchDims(part);
    if (!dims || !std::ranges::equal(*dims | std::views::drop(1), output | std::views::drop(1)) ||
        dims->empty()) {
      return std::nullopt;
    }
    channels += dims->front();
    match.inputs.push_back(part.value());
  }
  return channels == output.front() ? std::optional(match) : std::nullopt;
}

}  // namespace podring::tuned
