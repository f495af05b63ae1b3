#include "models/metrics/tally.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

namespace podring {
namespace {

using proto::Metric;

constexpr uint32_t kSignBit = 1U << 31;

// Keys are in the order of their scores.
uint32_t KeyOf(float score) {
  const auto bits = std::bit_cast<uint32_t>(score + 0.0F);  // Which makes -0 positive.
  return (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
}

float ScoreOfKey(uint32_t key) {
  return std::bit_cast<float>((key & kSignBit) != 0 ? key & ~kSignBit : ~key);
}

// With scikit-learn's bound.
double Surprise(double probability) {
  constexpr double kLeast = std::numeric_limits<double>::epsilon();
  return -std::log(std::clamp(probability, kLeast, 1 - kLeast));
}

bool HasAny(std::span<const MetricKind> metrics, std::initializer_list<MetricKind> kinds) {
  return std::ranges::find_first_of(metrics, kinds) != metrics.end();
}

}  // namespace

ScoreHistogram::ScoreHistogram(int64_t columns)
    : most_bins_(std::max<int64_t>((1 << 19) / columns, 1 << 10)) {}

void ScoreHistogram::Add(float score, bool positive) {
  Count(KeyOf(score) >> dropped_bits_, positive ? 0 : 1, positive ? 1 : 0);
}

void ScoreHistogram::Add(const proto::Tally::Histogram& more) {
  while (dropped_bits_ < std::min(more.dropped_bits(), 31)) DropBit();
  const int size = std::min({more.keys_size(), more.negatives_size(), more.positives_size()});
  for (int i = 0; i < size; ++i)
    Count(more.keys(i) >> dropped_bits_, more.negatives(i), more.positives(i));
}

void ScoreHistogram::WriteTo(proto::Tally::Histogram& histogram) const {
  histogram.set_dropped_bits(dropped_bits_);
  for (const auto& [key, counts] : bins_) {
    histogram.add_keys(key << dropped_bits_);
    histogram.add_negatives(counts[0]);
    histogram.add_positives(counts[1]);
  }
}

std::vector<ScoreHistogram::Bin> ScoreHistogram::Descending() const {
  std::vector<Bin> bins;
  bins.reserve(bins_.size());
  for (const auto& [key, counts] : bins_) {
    bins.push_back({.score = ScoreOfKey(key << dropped_bits_),
                    .negatives = counts[0],
                    .positives = counts[1]});
  }
  std::ranges::sort(bins, std::greater(), [](const Bin& bin) { return KeyOf(bin.score); });
  return bins;
}

void ScoreHistogram::Count(uint32_t key, int64_t negatives, int64_t positives) {
  std::array<int64_t, 2>& counts = bins_[key];
  counts[0] += negatives;
  counts[1] += positives;
  while (bins_.size() > most_bins_) DropBit();
}

void ScoreHistogram::DropBit() {
  ++dropped_bits_;
  for (const auto& [key, counts] : std::exchange(bins_, {})) {
    std::array<int64_t, 2>& merged = bins_[key >> 1];
    merged[0] += counts[0];
    merged[1] += counts[1];
  }
}

Tallier::Tallier(const Scoring& scoring, std::span<const MetricKind> metrics)
    : scoring_(scoring),
      counts_classes_(scoring.task == Scoring::Task::kClasses ||
                      std::ranges::any_of(metrics, HigherIsBetter) ||
                      HasAny(metrics, {Metric::LOGLOSS})),
      ranks_(HasAny(metrics, {Metric::TOP5})),
      has_log_loss_(HasAny(metrics, {Metric::LOGLOSS})),
      has_errors_(scoring.task == Scoring::Task::kNumbers ||
                  HasAny(metrics, {Metric::MAE, Metric::MSE, Metric::RMSE})),
      has_divergences_(HasAny(metrics, {Metric::KL_DIVERGENCE, Metric::POISSON})),
      outputs_(scoring.width),
      targets_(scoring.width) {
  if (HasAny(metrics, {Metric::AUC}) || (scoring.binary() && scoring.positions == 1)) {
    histograms_.assign(CurvesOf(scoring), ScoreHistogram(CurvesOf(scoring)));
  }
}

void Tallier::Add(std::span<const float> outputs, std::span<const float> targets) {
  if (scoring_.task == Scoring::Task::kNone) return;
  const int64_t positions = scoring_.positions;
  for (int64_t position = 0; position < positions; ++position) {
    const auto place = [&](int64_t i) {
      return scoring_.interleaved ? position * scoring_.width + i : i * positions + position;
    };
    if (scoring_.ignored && targets[position] == static_cast<float>(*scoring_.ignored)) continue;
    for (int64_t i = 0; i < scoring_.width; ++i) outputs_[i] = outputs[place(i)];
    if (scoring_.task == Scoring::Task::kClasses) {
      // A map's other labels mark pixels that the loss ignores.
      const float label = targets[position];
      if (label < 0 || label >= static_cast<float>(std::max<int64_t>(scoring_.width, 2))) continue;
      AddClass(static_cast<int32_t>(label));
    } else {
      for (int64_t i = 0; i < scoring_.width; ++i) targets_[i] = targets[place(i)];
      counts_classes_ ? AddFlags() : scoring_.ApplyLink(outputs_);
    }
    if (has_errors_ || has_divergences_) AddErrors();
  }
}

// It leaves probabilities in outputs_ and targets_, if any metric needs them. So does the next.
void Tallier::AddClass(int32_t label) {
  const int32_t predicted = scoring_.ClassOf(outputs_);
  correct_ += predicted == label ? 1 : 0;
  ++confusion_[{0, label, predicted}];
  const bool single = scoring_.width == 1;
  if (ranks_) {
    const auto outranks = [&](double score) { return !single && score > outputs_[label]; };
    in_top5_ += std::ranges::count_if(outputs_, outranks) < 5 ? 1 : 0;
  }
  if (histograms_.empty() && !has_log_loss_ && !has_errors_ && !has_divergences_) return;

  scoring_.ApplyLink(outputs_);
  for (int64_t i = 0; i < scoring_.width; ++i) targets_[i] = label == (single ? 1 : i) ? 1 : 0;
  const double chance = !single ? outputs_[label] : label == 1 ? outputs_[0] : 1 - outputs_[0];
  share_.set_log_loss(share_.log_loss() + Surprise(chance));
  const int64_t first = scoring_.width - std::ssize(histograms_);
  for (int64_t i = first; i < scoring_.width; ++i) {
    histograms_[i - first].Add(static_cast<float>(outputs_[i]), targets_[i] == 1);
  }
}

void Tallier::AddFlags() {
  bool all_correct = true;
  for (int32_t i = 0; i < scoring_.width; ++i) {
    const int32_t predicted = scoring_.ClassOf({&outputs_[i], 1});
    const int32_t label = targets_[i] == 1 ? 1 : 0;
    if (targets_[i] != label) tally_.set_soft_labels(true);
    all_correct = all_correct && predicted == label;
    ++confusion_[{i, label, predicted}];
    scoring_.ApplyLink({&outputs_[i], 1});
    if (!histograms_.empty()) histograms_[i].Add(static_cast<float>(outputs_[i]), label == 1);
    if (!has_log_loss_) continue;
    share_.set_log_loss(share_.log_loss() + targets_[i] * Surprise(outputs_[i]) +
                        (1 - targets_[i]) * Surprise(1 - outputs_[i]));
  }
  correct_ += all_correct ? 1 : 0;
}

void Tallier::AddErrors() {
  constexpr double kLeast = 1e-7;  // Keras's, and Orca's.
  share_.mutable_absolute_errors()->resize(static_cast<int>(scoring_.width), 0);
  share_.mutable_squared_errors()->resize(static_cast<int>(scoring_.width), 0);
  for (int i = 0; i < scoring_.width; ++i) {
    const double error = outputs_[i] - targets_[i];
    (*share_.mutable_absolute_errors())[i] += std::abs(error);
    (*share_.mutable_squared_errors())[i] += error * error;
    if (!has_divergences_) continue;
    const double target = std::clamp(targets_[i], kLeast, 1.0);
    share_.set_divergence(share_.divergence() +
                          target * std::log(target / std::clamp(outputs_[i], kLeast, 1.0)));
    share_.set_poisson(share_.poisson() + outputs_[i] -
                       targets_[i] * std::log(outputs_[i] + kLeast));
  }
}

void Tallier::EndShare(MetricSums sums) {
  if (sums.samples == 0) return;
  sums.correct = std::exchange(correct_, 0);
  *share_.mutable_totals() = sums.ToProto();
  *tally_.add_shares() = std::exchange(share_, {});
}

proto::Tally Tallier::Finish() && {
  for (const auto& [key, samples] : confusion_) {
    proto::Tally::Confusion& cell = *tally_.add_confusion();
    cell.set_column(std::get<0>(key));
    cell.set_label(std::get<1>(key));
    cell.set_predicted(std::get<2>(key));
    cell.set_samples(samples);
  }
  for (int column = 0; const ScoreHistogram& histogram : histograms_) {
    proto::Tally::Histogram& written = *tally_.add_histograms();
    written.set_column(column++);
    histogram.WriteTo(written);
  }
  tally_.add_in_top5(in_top5_);
  return std::move(tally_);
}

}  // namespace podring
