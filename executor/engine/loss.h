#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <vector>

#include "executor/engine/stage.h"
#include "proto/job.pb.h"

namespace podring {

// Sums over samples. The mean loss is loss_sum / weight.
struct Score {
  double loss_sum = 0;
  double weight = 0;    // The number of samples, unless classes are weighted.
  int64_t correct = 0;  // Counted under cross-entropy and NLL.
};

// One of torch.nn's losses, on a model's output. Under LossSpec.MODEL that output is the loss.
//
// MSE and the BCEs take a class as a one-hot row, or as the number 0 or 1 for a single output.
class Loss {
 public:
  // `spec` has a class weight for each output, or none.
  Loss(proto::LossSpec spec, const Tensor& output, Layout layout);

  // In training it also writes the gradient of loss_sum * pass.loss_scale. INVALID_ARGUMENT for
  // values that BCE is not defined on.
  absl::StatusOr<Score> Run(const Pass& pass);

 private:
  // Each turns one sample's row_ from outputs into their gradient.
  Score CrossEntropy(int32_t label);
  Score Nll(int32_t label);
  template <typename Term>
  Score MeanOfTerms(const Pass& pass, int sample, Term term);
  absl::StatusOr<Score> RunRow(const Pass& pass, int sample);

  double WeightOf(int64_t label) const;

  proto::LossSpec spec_;
  Tensor output_;
  Layout layout_;
  std::vector<double> row_;
};

// The class that a sample's output stands for: the highest, or the side that a single one is on.
int32_t PredictedClass(proto::LossSpec::Kind kind, const Tensor& output, Layout layout, int sample);

}  // namespace podring
