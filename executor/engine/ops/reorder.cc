#include "executor/engine/ops/reorder.h"

#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {
namespace {

class Reorder final : public TunedStage {
 public:
  explicit Reorder(const StageContext& context)
      : TunedStage(context),
        to_lanes_(input_.layout.row_major()),
        lanes_(to_lanes_ ? output_.layout : input_.layout) {}

  std::string kernel() const override { return to_lanes_ ? "rows to lanes" : "lanes to rows"; }

  void Forward(const Pass& pass) override {
    Move(input_.values(), {.data = output_.values()}, to_lanes_, pass.samples);
  }

  void Backward(const Pass& pass) override {
    Move(output_.gradient, GradientSink(input_, 0), !to_lanes_, pass.samples);
  }

 private:
  // Each part takes a run of every sample's values.
  void Move(const float* from, kernels::Sink to, bool to_lanes, int samples) const {
    const int64_t size = input_.shape.size();
    const int64_t lanes = lanes_.lanes;
    workers_.Run([&](int part) {
      const Range run = Range{.end = size}.AlignedPart(part, workers_.parts(), kStateAlignment);
      for (int block = 0; block < lanes_.blocks && !run.empty(); ++block) {
        const int valid = lanes_.Valid(block, samples);
        const int64_t in_rows = block * size * lanes + run.begin;
        const int64_t in_lanes = (block * size + run.begin) * lanes;
        if (to_lanes && valid < lanes && !to.accumulate) {
          std::fill_n(to.data + in_lanes, run.size() * lanes, 0.0F);
        }
        if (valid == 0) continue;
        const kernels::Sink sink = {.data = to.data + (to_lanes ? in_lanes : in_rows),
                                    .accumulate = to.accumulate};
        to_lanes ? kernels_.transpose(from + in_rows, size, valid, run.size(), sink, lanes)
                 : kernels_.transpose(from + in_lanes, lanes, run.size(), valid, sink, size);
      }
    });
  }

  bool to_lanes_;
  Layout lanes_;
};

}  // namespace

std::unique_ptr<Stage> MakeReorder(const StageContext& context) {
  return std::make_unique<Reorder>(context);
}

}  // namespace podring::tuned
