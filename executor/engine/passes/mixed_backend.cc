#include "executor/engine/passes/mixed_backend.h"

#include <algorithm>
#include <ranges>

#include "executor/engine/kernels/dispatch.h"
#include "executor/engine/ops/backend.h"

namespace podring {
namespace {

// Runs a row-major stage on copies of a plan's tensors.
class TransposingStage final : public Stage {
 public:
  TransposingStage(const StageContext& context, const Backend& row_major,
                   const kernels::Table& kernels)
      : kernels_(kernels), layout_(context.layout), workers_(context.workers) {
    StageContext inner = context;
    inner.layout = row_major.layout();
    for (Tensor& input : inner.inputs) inputs_.push_back(Mirror(input, context.arena));
    for (Tensor& output : inner.earlier_outputs) outputs_.push_back(Mirror(output, context.arena));
    outputs_.push_back(Mirror(inner.output, context.arena));
    stage_ = row_major.MakeStage(inner);
  }

  std::string kernel() const override { return stage_->kernel(); }

  void Forward(const Pass& pass) override {
    for (const auto& [lanes, rows] : inputs_) ToRows(lanes.values, rows.shape, rows.values);
    stage_->Forward(pass);
    for (const auto& [lanes, rows] : outputs_) {
      ToLanes(rows.values, rows.shape, pass.samples(), {.data = lanes.values});
    }
  }

  void Backward(const Pass& pass) override {
    for (const auto& [lanes, rows] : outputs_) ToRows(lanes.gradient, rows.shape, rows.gradient);
    stage_->Backward(pass);
    for (const auto& [lanes, rows] : std::views::reverse(inputs_)) {
      if (lanes.gradient == nullptr) continue;
      ToLanes(rows.gradient, rows.shape, pass.samples(),
              {.data = lanes.gradient, .accumulate = lanes.accumulate});
    }
  }

 private:
  struct Twins {
    Tensor lanes;
    Tensor rows;
  };

  // Replaces `tensor` by its row-major twin.
  Twins Mirror(Tensor& tensor, Arena& arena) const {
    const auto allocate = [&] {
      return arena.Allocate(tensor.shape.size() * layout_.capacity()).data();
    };
    const Tensor rows = {.shape = tensor.shape,
                         .values = allocate(),
                         .gradient = tensor.gradient != nullptr ? allocate() : nullptr};
    return {.lanes = std::exchange(tensor, rows), .rows = rows};
  }

  // Gives each part a run of a sample's values, in each block that starts at some offset.
  void ForEachPiece(const Shape& shape, absl::FunctionRef<void(int64_t, Range)> move) {
    workers_.Run([&](int part) {
      const Range run =
          Range{.end = shape.size()}.AlignedPart(part, workers_.parts(), layout_.lanes);
      for (int block = 0; block < layout_.blocks; ++block)
        move(block * shape.size() * layout_.lanes, run);
    });
  }

  void ToRows(const float* lanes, const Shape& shape, float* rows) {
    ForEachPiece(shape, [&](int64_t block, Range run) {
      kernels_.transpose(lanes + block + run.begin * layout_.lanes, layout_.lanes, run.size(),
                         layout_.lanes, {.data = rows + block + run.begin}, shape.size());
    });
  }

  void ToLanes(float* rows, const Shape& shape, int samples, kernels::Sink lanes) {
    std::fill(rows + samples * shape.size(), rows + layout_.capacity() * shape.size(), 0.0F);
    ForEachPiece(shape, [&](int64_t block, Range run) {
      kernels_.transpose(
          rows + block + run.begin, shape.size(), layout_.lanes, run.size(),
          {.data = lanes.data + block + run.begin * layout_.lanes, .accumulate = lanes.accumulate},
          layout_.lanes);
    });
  }

  const kernels::Table& kernels_;
  Layout layout_;
  Workers& workers_;
  std::vector<Twins> inputs_;
  std::vector<Twins> outputs_;
  std::unique_ptr<Stage> stage_;
};

class MixedBackend final : public Backend {
 public:
  MixedBackend(const BackendOptions& options, std::unique_ptr<Backend> row_major)
      : kernels_(ChooseKernels(options.isa, options.capacity)),
        tuned_(MakeTunedBackend(options)),
        row_major_(std::move(row_major)) {}

  Layout layout() const override { return tuned_->layout(); }

  void Pack(std::span<const float> samples, const Tensor& tensor) const override {
    tuned_->Pack(samples, tensor);
  }

  Range Fuse(const Model& model, int first) const override {
    return (model.node(first).has_program() ? row_major_ : tuned_)->Fuse(model, first);
  }

  std::unique_ptr<Stage> MakeStage(const StageContext& context) const override {
    if (!context.model.node(context.first_node()).has_program()) return tuned_->MakeStage(context);
    return std::make_unique<TransposingStage>(context, *row_major_, kernels_);
  }

  bool WritesGradientInPlace(const proto::Node& node) const override {
    return tuned_->WritesGradientInPlace(node);
  }

 private:
  const kernels::Table& kernels_;
  std::unique_ptr<Backend> tuned_;
  std::unique_ptr<Backend> row_major_;
};

}  // namespace

std::unique_ptr<Backend> MakeMixedBackend(const BackendOptions& options,
                                          std::unique_ptr<Backend> row_major) {
  return std::make_unique<MixedBackend>(options, std::move(row_major));
}

}  // namespace podring
