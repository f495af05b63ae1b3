#include "executor/engine/ops/stages.h"

namespace podring::tuned {
namespace {

class GroupNorm final : public TunedStage {
 public:
  GroupNorm(const StageContext& context, const kernels::Table& kernels)
      : TunedStage(context, kernels),
        norm_(context.model.node(context.first_node()).group_norm()),
        channels_(input_.shape.channels / norm_.groups()),
        weight_(context, Variable::Role::kWeight),
        bias_(context, Variable::Role::kBias),
        statistics_(context.arena.Allocate(2 * norm_.groups() * layout_.capacity())) {}

  std::string kernel() const override { return "vector group norm"; }

  void Forward(const Pass& pass) override {
    ForEachGroup(pass, [&](const kernels::Group& group, int block, int64_t channel) {
      kernels_.normalize_group(group, output_.values + Plane(output_, block, channel));
    });
  }

  void Backward(const Pass& pass) override {
    ForEachGroup(pass, [&](const kernels::Group& group, int block, int64_t channel) {
      const auto sink = [&](const NodeVariable& variable) {
        return kernels::Sink{
            .data = variable.trained() ? variable.Gradient(pass) + channel : nullptr,
            .accumulate = block > 0};
      };
      kernels_.normalize_group_backward(group, output_.gradient + Plane(output_, block, channel),
                                        sink(weight_), sink(bias_),
                                        GradientSink(input_, block, channel));
    });
  }

 private:
  // Calls work(group, block, first channel). One core takes all of a group's blocks, in order.
  template <typename F>
  void ForEachGroup(const Pass& pass, const F& work) const {
    Share(norm_.groups(), [&](int /*part*/, Range groups) {
      for (int64_t group = groups.begin; group < groups.end; ++group) {
        const int64_t channel = group * channels_;
        for (int block = 0; block < layout_.blocks; ++block) {
          work({.x = input_.values + Plane(input_, block, channel),
                .channels = channels_,
                .length = input_.shape.plane(),
                .weight = weight_.Values(pass) + channel,
                .bias = bias_.Values(pass) + channel,
                .epsilon = static_cast<float>(norm_.epsilon()),
                .statistics = &statistics_[2 * (group * layout_.blocks + block) * layout_.lanes]},
               block, channel);
        }
      }
    });
  }

  const proto::Node::GroupNorm& norm_;
  int64_t channels_;  // Of a group.
  NodeVariable weight_;
  NodeVariable bias_;
  std::span<float> statistics_;
};

}  // namespace

std::unique_ptr<Stage> MakeGroupNorm(const StageContext& context, const kernels::Table& kernels) {
  return std::make_unique<GroupNorm>(context, kernels);
}

}  // namespace podring::tuned
