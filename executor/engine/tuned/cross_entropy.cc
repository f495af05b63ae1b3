#include <algorithm>
#include <cmath>

#include "executor/engine/tuned/stages.h"

namespace podring::tuned {
namespace {

// Scalar and in double precision: there are only samples times classes terms.
class CrossEntropy final : public Loss {
 public:
  CrossEntropy(const Tensor& scores, Layout layout)
      : scores_(scores), layout_(layout), exponentials_(scores.shape.channels) {}

  Score Run(const Pass& pass) override {
    const int64_t classes = scores_.shape.channels;
    if (pass.training()) std::fill_n(scores_.gradient, classes * layout_.capacity(), 0.0F);

    Score total;
    for (int sample = 0; sample < pass.samples(); ++sample) {
      const auto at = [&, first = layout_.Offset(scores_.shape, sample)](int64_t c) {
        return first + c * layout_.lanes;
      };
      const auto score = [&](int64_t c) -> double { return scores_.values[at(c)]; };
      int64_t best = 0;
      for (int64_t c = 1; c < classes; ++c) best = score(c) > score(best) ? c : best;
      double sum = 0;
      for (int64_t c = 0; c < classes; ++c) {
        sum += exponentials_[c] = std::exp(score(c) - score(best));
      }

      const int32_t label = pass.labels[sample];
      total.loss_sum += std::log(sum) + (score(best) - score(label));
      total.correct += best == label ? 1 : 0;
      if (!pass.training()) continue;
      const double inverse = 1 / sum;
      for (int64_t c = 0; c < classes; ++c) {
        const double error = exponentials_[c] * inverse - (c == label ? 1 : 0);
        scores_.gradient[at(c)] = static_cast<float>(error * pass.loss_scale);
      }
    }
    return total;
  }

 private:
  Tensor scores_;
  Layout layout_;
  std::vector<double> exponentials_;
};

}  // namespace

std::unique_ptr<Loss> MakeCrossEntropy(const Tensor& scores, Layout layout) {
  return std::make_unique<CrossEntropy>(scores, layout);
}

}  // namespace podring::tuned
