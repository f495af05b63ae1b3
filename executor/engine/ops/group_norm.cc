#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {
namespace {

class GroupNorm final : public TunedStage {
 public:
  GroupNorm(const StageContext& context, int64_t groups, double epsilon)
      : TunedStage(context),
        groups_(groups),
        epsilon_(static_cast<float>(epsilon)),
        channels_(input_.shape.channels / groups_),
        weight_(context, "weight"),
        bias_(context, "bias"),
        statistics_(context.arena.Allocate(2 * groups_ * layout_.capacity())) {}

  std::string kernel() const override { return "vector group norm"; }

  void Forward(const Pass& pass) override {
    ForEachGroup(pass, [&](const kernels::Group& group, int block, int64_t channel) {
      kernels_.normalize_group(group, output_.values() + Plane(output_, block, channel));
    });
  }

  void Backward(const Pass& pass) override {
    ForEachGroup(pass, [&](const kernels::Group& group, int block, int64_t channel) {
      const auto sink = [&](const StageVariable& variable) {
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
    Share(groups_, [&](int /*part*/, Range groups) {
      for (int64_t group = groups.begin; group < groups.end; ++group) {
        const int64_t channel = group * channels_;
        for (int block = 0; block < layout_.blocks; ++block) {
          work({.x = input_.values() + Plane(input_, block, channel),
                .channels = channels_,
                .length = input_.shape.plane(),
                .weight = weight_.Values(pass) + channel,
                .bias = bias_.Values(pass) + channel,
                .epsilon = epsilon_,
                .statistics = &statistics_[2 * (group * layout_.blocks + block) * layout_.lanes]},
               block, channel);
        }
      }
    });
  }

  int64_t groups_;
  float epsilon_;
  int64_t channels_;  // Of a group.
  StageVariable weight_;
  StageVariable bias_;
  std::span<float> statistics_;
};

}  // namespace

std::optional<Match> MatchGroupNorm(const CallView& call) {
  const auto groups = static_cast<int64_t>(call.Number("num_groups").value_or(0));
  const double epsilon = call.Number("eps").value_or(0);
  const CallView::Dims& dims = call.input();
  // Without epsilon, a lane that holds no sample would divide by zero.
  if (!call.Is({"group_norm"}) || dims.empty() || dims.size() > 3 || call.output() != dims ||
      groups < 1 || dims[0] % groups != 0 || epsilon < 1e-20 || !call.Arg("bias").has_variable() ||
      !call.HasWeights({dims[0]})) {
    return std::nullopt;
  }
  return Match{.make = Making<GroupNorm>(groups, epsilon), .heavy = true};
}

}  // namespace podring::tuned
