#include "executor/engine/ops/linear/gradient.h"

#include <algorithm>

#include "executor/engine/ops/linear/matmul.h"
#include "executor/engine/ops/sparse_rows.h"
#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {
namespace {

class LinearView : public LinearGradient, protected StageView {
 protected:
  explicit LinearView(const StageContext& context)
      : StageView(context),
        in_(input_.shape.size()),
        out_(output_.shape.size()),
        n_(layout_.capacity()) {}

  int64_t in_;
  int64_t out_;
  int64_t n_;
};

class DenseGradient final : public LinearView {
 public:
  explicit DenseGradient(const StageContext& context)
      : LinearView(context), product_({.m = out_, .k = n_, .n = in_}, context.arena, workers_) {}

  int64_t scratch_floats() const override { return (in_ + out_) * n_; }

  void Run(float* gradient, float* scratch) override {
    product_.Run(FeatureMajor(output_.gradient, out_, scratch + in_ * n_),
                 SampleMajor(input_.values(), in_, scratch, in_), gradient);
  }

 private:
  Matmul product_;
};

// Skips the zeros that a ReLU leaves in dy. Each multiplication then needs a load of its own, so it
// takes a few samples at a time, of which a strip of columns stays in the first-level cache.
class SparseGradient final : public LinearView {
 public:
  explicit SparseGradient(const StageContext& context)
      : LinearView(context),
        run_(std::min<int64_t>(n_, kRunFloats / layout_.lanes)),
        lists_(AllocateSparseRows(out_, run_, context.arena)) {}

  bool sparse() const override { return true; }
  int64_t scratch_floats() const override { return (OddLines(in_) + out_) * n_; }

  void Run(float* gradient, float* scratch) override {
    const int64_t stride = OddLines(in_);
    const float* x = SampleMajor(input_.values(), in_, scratch, stride);
    const float* dy = FeatureMajor(output_.gradient, out_, scratch + stride * n_);
    Share(out_, [&](int /*part*/, Range rows) {
      for (int64_t first = 0; first < n_; first += run_) {
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          kernels_.list_nonzeros(dy + row * n_ + first, std::min(run_, n_ - first) / layout_.lanes,
                                 static_cast<int32_t>(stride), lists_[row]);
        }
        kernels_.sparse_product(
            {.a = &lists_[rows.begin],
             .m = rows.size(),
             .b = x + first * stride,
             .rows = 1,
             .width = in_,
             .c = {.data = gradient + rows.begin * in_, .accumulate = first > 0}});
      }
    });
  }

 private:
  static constexpr int64_t kRunFloats = 512;  // Of one vector's width.

  int64_t run_;  // In samples.
  std::span<kernels::SparseRow> lists_;
};

}  // namespace

std::unique_ptr<LinearGradient> LinearGradient::For(const StageContext& context, bool feeds_relu) {
  constexpr int64_t kFewestSparseVectors = 8;
  constexpr int kFewestSparseSamples = 32;
  const int64_t in = context.inputs.front().shape.size();
  if (feeds_relu && in % context.kernels.lanes == 0 &&
      in >= kFewestSparseVectors * context.kernels.lanes &&
      context.layout().capacity() >= kFewestSparseSamples) {
    return std::make_unique<SparseGradient>(context);
  }
  return std::make_unique<DenseGradient>(context);
}

}  // namespace podring::tuned
