#include <optional>
#include <set>

#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {
namespace {

// Planes follow each other across blocks, so it counts them as channels of block 0.
class AveragePool final : public TunedStage {
 public:
  AveragePool(const StageContext& context, std::optional<Window> window, bool counts_padding)
      : TunedStage(context), counts_padding_(counts_padding) {
    if (window) window_ = PoolingOf(*window, input_.shape, output_.shape);
  }

  std::string kernel() const override { return "vector average pool"; }

  void Forward(const Pass& /*pass*/) override {
    Share(planes(), [&](int /*part*/, Range share) {
      const auto x = [&](int64_t plane) { return input_.values() + Plane(input_, 0, plane); };
      const auto y = [&](int64_t plane) { return output_.values() + Plane(output_, 0, plane); };
      if (!window_) {
        kernels_.average_planes(x(share.begin), share.size(), input_.shape.plane(), y(share.begin));
        return;
      }
      for (int64_t i = share.begin; i < share.end; ++i) {
        kernels_.average_pool(x(i), *window_, counts_padding_, y(i));
      }
    });
  }

  void Backward(const Pass& /*pass*/) override {
    if (input_.gradient == nullptr) return;
    Share(planes(), [&](int /*part*/, Range share) {
      const auto g = [&](int64_t plane) { return output_.gradient + Plane(output_, 0, plane); };
      if (!window_) {
        kernels_.average_planes_backward(g(share.begin), share.size(), input_.shape.plane(),
                                         GradientSink(input_, 0, share.begin));
        return;
      }
      for (int64_t i = share.begin; i < share.end; ++i) {
        kernels_.average_pool_backward(g(i), *window_, counts_padding_, GradientSink(input_, 0, i));
      }
    });
  }

 private:
  int64_t planes() const { return int64_t{layout_.blocks} * input_.shape.channels; }

  std::optional<kernels::Pooling> window_;  // Or else it is the whole plane.
  bool counts_padding_;
};

bool AveragesWholePlanes(const CallView& call) {
  if (call.input().size() != 3 || CountOf(call.output()) != call.input()[0] ||
      call.output().empty() || call.output()[0] != call.input()[0]) {
    return false;
  }
  std::set<int64_t> axes;
  for (const proto::Argument& axis : call.Arg("dim").list().items()) {
    axes.insert((axis.integer().fixed() + 4) % 4);
  }
  const bool whole_window = call.Square("kernel_size") == call.input()[1] &&
                            call.input()[1] == call.input()[2] && call.Square("padding") == 0;
  return call.Is({"adaptive_avg_pool2d"}) || (call.Is({"avg_pool2d"}) && whole_window) ||
         (call.Is({"mean"}) && axes == std::set<int64_t>{2, 3});
}

}  // namespace

std::optional<Match> MatchAveragePool(const CallView& call) {
  if (call.Number("divisor_override")) return std::nullopt;
  if (AveragesWholePlanes(call)) return Match{.make = Making<AveragePool>(std::nullopt, false)};
  const std::optional<Window> window =
      call.Is({"avg_pool2d"}) ? call.PoolingWindow() : std::nullopt;
  if (!window) return std::nullopt;
  return Match{.make = Making<AveragePool>(window, call.Arg("count_include_pad").flag())};
}

}  // namespace podring::tuned
