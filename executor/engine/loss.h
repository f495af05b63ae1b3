#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <vector>

#include "common/metric_sums.h"
#include "executor/engine/kernels/strided/table.h"
#include "executor/engine/stage.h"
#include "proto/job.pb.h"

namespace podring {

// What a built-in loss compares a batch's outputs with. One of the two is empty, or both are.
struct Targets {
  std::span<const int32_t> classes;
  std::span<const float> numbers;  // [sample][number]
};

// One of torch.nn's losses, on a model's output. Under LossSpec.MODEL that output is the loss.
//
// MSE and the BCEs take a class as a one-hot row, or as the number 0 or 1 for a single output.
class Loss {
 public:
  // `spec` has a class weight for each output, or none.
  Loss(proto::LossSpec spec, const Tensor& output, proto::Isa isa);

  // Counts correct samples under cross-entropy and NLL, and in training under a BCE of one output.
  // In training it also writes the gradient of loss_sum * pass.loss_scale. INVALID_ARGUMENT for
  // values that BCE is not defined on.
  absl::StatusOr<MetricSums> Run(const Pass& pass, const Targets& targets);

 private:
  // Each turns one sample's row_ from outputs into their gradient.
  MetricSums CrossEntropy(int32_t label);
  MetricSums Nll(int32_t label);
  bool IsOnItsSide(const Targets& targets, int sample) const;  // Of a binary output.
  template <typename Term>
  MetricSums MeanOfTerms(const Targets& targets, int sample, Term term);
  absl::StatusOr<MetricSums> RunRow(const Targets& targets, int sample);

  MetricSums WideCrossEntropy(const Pass& pass, int sample, int32_t label);

  double WeightOf(int64_t label) const;

  proto::LossSpec spec_;
  Tensor output_;
  const kernels::StridedTable* kernels_;

  std::vector<double> row_;
  std::vector<float> wide_row_;  // In its place, for cross-entropy over many classes.
};

}  // namespace podring
