#include <ranges>

#include "executor/engine/ops/stages.h"

namespace podring::tuned {
namespace {

class Concat final : public TunedStage {
 public:
  Concat(const StageContext& context, const kernels::Table& kernels)
      : TunedStage(context, kernels), inputs_(context.inputs) {}

  std::string kernel() const override { return "vector concatenation"; }

  void Forward(const Pass& /*pass*/) override {
    ForEachRun([&](const Tensor& input, int64_t from, int64_t to, int64_t length) {
      kernels_.copy(input.values + from, length, {.data = output_.values + to});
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

std::unique_ptr<Stage> MakeConcat(const StageContext& context, const kernels::Table& kernels) {
  return std::make_unique<Concat>(context, kernels);
}

}  // namespace podring::tuned
