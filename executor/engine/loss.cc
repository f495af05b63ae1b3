#include "executor/engine/loss.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "executor/engine/kernels/strided/dispatch.h"

namespace podring {
namespace {

using proto::LossSpec;

// Of a softmax's or a sigmoid's outputs. Keras's bound keeps them finite.
void TakeLogits(LossSpec::Kind kind, std::vector<double>& probabilities) {
  constexpr double kLeast = 1e-7;
  for (double& p : probabilities) {
    p = std::clamp(p, kLeast, 1 - kLeast);
    p = std::log(kind == LossSpec::CROSS_ENTROPY ? p : p / (1 - p));
  }
}

// Of one output and its target.
struct LossTerm {
  double loss;
  double slope;
};

// The terms are as many as a sample has outputs, so their logarithms are in single precision.
constexpr auto kSquaredError = [](float x, float y) {
  const double error = double{x} - y;
  return LossTerm{.loss = error * error, .slope = 2 * error};
};

// With PyTorch's bounds, which keep an output of exactly 0 or 1 finite.
constexpr auto kBinaryCrossEntropy = [](float x, float y) {
  constexpr float kLeastLog = -100;
  constexpr float kLeastVariance = 1e-12F;
  return LossTerm{
      .loss = (y - 1) * std::max(std::log1p(-x), kLeastLog) - y * std::max(std::log(x), kLeastLog),
      .slope = (x - y) / std::max((1 - x) * x, kLeastVariance)};
};

constexpr auto kBinaryCrossEntropyOfLogit = [](float x, float y) {
  const float odds = std::exp(-std::abs(x));
  return LossTerm{.loss = std::max(x, 0.0F) - double{x} * y + std::log1p(odds),
                  .slope = (x > 0 ? 1.0 : odds) / (1.0 + odds) - y};
};

bool IsOutsideUnitRange(double value) { return value < 0 || value > 1; }

}  // namespace

Loss::Loss(LossSpec spec, const Tensor& output, proto::Isa isa)
    : spec_(std::move(spec)), output_(output), kernels_(&StridedKernels(isa)) {
  constexpr int64_t kManyClasses = 512;
  const int64_t size = output.shape.size();
  const bool of_probabilities = spec_.predicts_probabilities() && output_.gradient == nullptr;
  const bool wide = !of_probabilities && spec_.kind() == LossSpec::CROSS_ENTROPY &&
                    spec_.class_weights().empty() && size >= kManyClasses && size < 1 << 24;
  wide ? wide_row_.resize(size) : row_.resize(size);
}

absl::StatusOr<MetricSums> Loss::Run(const Pass& pass, const Targets& targets) {
  if (spec_.kind() == LossSpec::BCE && std::ranges::any_of(targets.numbers, IsOutsideUnitRange)) {
    return absl::InvalidArgumentError(
        spec_.target() == LossSpec::INPUT
            ? "--loss bce needs targets from 0 to 1, but the input has others; pass --normalize 0/1"
            : "--loss bce needs targets from 0 to 1, but the labels have others; use --loss mse");
  }
  const int64_t size = output_.shape.size();
  const bool differentiate = pass.training() && output_.gradient != nullptr;
  if (differentiate && pass.samples < output_.layout.capacity()) {
    std::fill_n(output_.gradient, size * output_.layout.capacity(), 0.0F);
  }

  MetricSums total = {.samples = pass.samples};
  for (int sample = 0; sample < pass.samples; ++sample) {
    if (!wide_row_.empty()) {
      total += WideCrossEntropy(pass, sample, targets.classes[sample]);
      continue;
    }
    const int64_t first = output_.layout.Offset(output_.shape, sample);
    for (int64_t i = 0; i < size; ++i) row_[i] = output_.values()[first + i * output_.layout.lanes];
    if (spec_.predicts_probabilities() && !pass.training()) TakeLogits(spec_.kind(), row_);
    if (spec_.kind() == LossSpec::CROSS_ENTROPY || spec_.kind() == LossSpec::NLL) {
      total.correct +=
          std::ranges::max_element(row_) - row_.begin() == targets.classes[sample] ? 1 : 0;
    }
    if (size == 1 && pass.training()) total.correct += IsOnItsSide(targets, sample) ? 1 : 0;
    ABSL_ASSIGN_OR_RETURN(const MetricSums score, RunRow(targets, sample));
    total += score;
    if (!differentiate) continue;
    for (int64_t i = 0; i < size; ++i) {
      output_.gradient[first + i * output_.layout.lanes] =
          static_cast<float>(row_[i] * pass.loss_scale);
    }
  }
  return total;
}

bool Loss::IsOnItsSide(const Targets& targets, int sample) const {
  if (spec_.kind() != LossSpec::BCE && spec_.kind() != LossSpec::BCE_WITH_LOGITS) return false;
  const bool positive = spec_.target() == LossSpec::CLASS ? targets.classes[sample] == 1
                                                          : targets.numbers[sample] > 0.5F;
  return (row_.front() > (spec_.kind() == LossSpec::BCE ? 0.5 : 0)) == positive;
}

absl::StatusOr<MetricSums> Loss::RunRow(const Targets& targets, int sample) {
  switch (spec_.kind()) {
    case LossSpec::CROSS_ENTROPY:
      return CrossEntropy(targets.classes[sample]);
    case LossSpec::NLL:
      return Nll(targets.classes[sample]);
    case LossSpec::MSE:
      return MeanOfTerms(targets, sample, kSquaredError);
    case LossSpec::BCE:
      if (std::ranges::any_of(row_, IsOutsideUnitRange)) {
        return absl::InvalidArgumentError(
            "--loss bce needs outputs from 0 to 1, but the model gives others; end it with a "
            "sigmoid, or use --loss bce-with-logits");
      }
      return MeanOfTerms(targets, sample, kBinaryCrossEntropy);
    case LossSpec::BCE_WITH_LOGITS:
      return MeanOfTerms(targets, sample, kBinaryCrossEntropyOfLogit);
    default:
      return MetricSums{.loss_sum = std::exchange(row_.front(), 1), .weight = 1};
  }
}

MetricSums Loss::CrossEntropy(int32_t label) {
  const int64_t classes = std::ssize(row_);
  const double smoothing = spec_.label_smoothing();
  // How much of its weighted target each class has.
  const auto share = [&, each = smoothing / classes](int64_t c) {
    return WeightOf(c) * (each + (c == label ? 1 - smoothing : 0));
  };
  const double highest = std::ranges::max(row_);
  double shares = 0;
  double shortfall = 0;
  double exponentials = 0;
  for (int64_t c = 0; c < classes; ++c) {
    shares += share(c);
    if (share(c) != 0) shortfall += share(c) * (highest - row_[c]);  // A masked score is -inf.
    exponentials += row_[c] = std::exp(row_[c] - highest);
  }
  const double factor = shares / exponentials;
  for (int64_t c = 0; c < classes; ++c) row_[c] = row_[c] * factor - share(c);
  return {.loss_sum = shares * std::log(exponentials) + shortfall, .weight = WeightOf(label)};
}

// In float32 and in vectors, where the exponentials would cost as much as the last layer.
MetricSums Loss::WideCrossEntropy(const Pass& pass, int sample, int32_t label) {
  const int64_t classes = std::ssize(wide_row_);
  const int64_t first = output_.layout.Offset(output_.shape, sample);
  const int64_t step = output_.layout.lanes;
  for (int64_t i = 0; i < classes; ++i) wide_row_[i] = output_.values()[first + i * step];
  const bool correct = std::ranges::max_element(wide_row_) - wide_row_.begin() == label;
  auto target = static_cast<float>(label);
  float loss = 0;
  float log_sum = 0;
  float scale = pass.loss_scale;
  const kernels::RowArgs row = {.rows = 1,
                                .columns = classes,
                                .x = {wide_row_.data()},
                                .y = {&loss},
                                .dy = {&scale},
                                .dx = {wide_row_.data()}};
  const kernels::CrossEntropyArgs args = {.targets = {&target},
                                          .log_sums = {&log_sum},
                                          .ignored = -1,
                                          .smoothing = static_cast<float>(spec_.label_smoothing())};
  kernels_->cross_entropy(row, args);
  if (pass.training() && output_.gradient != nullptr) {
    kernels_->cross_entropy_backward(row, args);
    for (int64_t i = 0; i < classes; ++i) output_.gradient[first + i * step] = wide_row_[i];
  }
  return {.correct = correct ? 1 : 0, .loss_sum = loss, .weight = 1};
}

MetricSums Loss::Nll(int32_t label) {
  const MetricSums score = {.loss_sum = -WeightOf(label) * row_[label], .weight = WeightOf(label)};
  std::ranges::fill(row_, 0);
  row_[label] = -score.weight;
  return score;
}

template <typename Term>
MetricSums Loss::MeanOfTerms(const Targets& targets, int sample, Term term) {
  const int64_t size = std::ssize(row_);
  const bool of_class = spec_.target() == LossSpec::CLASS;
  const int32_t label = of_class ? targets.classes[sample] : 0;
  const int64_t hot = size == 1 ? 1 - label : label;
  const double each = 1.0 / size;
  double sum = 0;
  for (int64_t i = 0; i < size; ++i) {
    const float target =
        of_class ? static_cast<float>(i == hot) : targets.numbers[sample * size + i];
    const auto [loss, slope] = term(static_cast<float>(row_[i]), target);
    sum += loss;
    row_[i] = slope * each;
  }
  return {.loss_sum = sum * each, .weight = 1};
}

double Loss::WeightOf(int64_t label) const {
  return spec_.class_weights().empty() ? 1 : spec_.class_weights(static_cast<int>(label));
}

}  // namespace podring
