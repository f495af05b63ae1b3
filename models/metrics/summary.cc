#include "models/metrics/summary.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "models/metrics/tally.h"

namespace podring {
namespace {

using proto::Metric;
using Bins = std::vector<ScoreHistogram::Bin>;

constexpr double kUndefined = std::numeric_limits<double>::quiet_NaN();

struct Outcomes {
  double hits = 0;
  double false_alarms = 0;
  double misses = 0;

  double Figure(MetricKind kind) const {
    const double errors = kind == Metric::PRECISION ? false_alarms
                          : kind == Metric::RECALL  ? misses
                          : kind == Metric::F1      ? (false_alarms + misses) / 2
                                                    : false_alarms + misses;
    return hits > 0 ? hits / (hits + errors) : 0;
  }
};

// Of the positive class of each column, or else of each class that occurs.
std::map<int, Outcomes> OutcomesOf(const Scoring& scoring, const proto::Tally& tally) {
  const bool by_class = scoring.task == Scoring::Task::kClasses && !scoring.binary();
  std::map<int, Outcomes> outcomes;
  for (const proto::Tally::Confusion& cell : tally.confusion()) {
    const auto samples = static_cast<double>(cell.samples());
    const auto count = [&](int label, double Outcomes::* outcome) {
      outcomes[by_class ? label : cell.column()].*outcome += by_class || label == 1 ? samples : 0;
    };
    count(cell.label(), cell.label() == cell.predicted() ? &Outcomes::hits : &Outcomes::misses);
    if (cell.label() != cell.predicted()) count(cell.predicted(), &Outcomes::false_alarms);
  }
  if (by_class && scoring.ignored) outcomes.erase(*scoring.ignored);
  return outcomes;
}

std::pair<double, double> NegativesAndPositives(const Bins& bins) {
  std::pair<double, double> all;
  for (const auto& bin : bins) {
    all.first += static_cast<double>(bin.negatives);
    all.second += static_cast<double>(bin.positives);
  }
  return all;
}

// The chance that a positive sample outscores a negative one, where a tie counts half.
double AreaUnder(const Bins& bins) {
  double above = 0;
  double pairs = 0;
  for (const auto& [score, negatives, positives] : bins) {
    if (std::isnan(score)) return kUndefined;
    pairs += static_cast<double>(negatives) * (above + static_cast<double>(positives) / 2);
    above += static_cast<double>(positives);
  }
  const auto [negatives, positives] = NegativesAndPositives(bins);
  return pairs / (negatives * positives);
}

std::vector<MetricSummary::OperatingPoint> RocOf(const Bins& bins) {
  constexpr double kLeastStride = 1.0 / 128;  // Along the curve, which is 2 long.
  const auto [negatives, positives] = NegativesAndPositives(bins);
  if (negatives == 0 || positives == 0) return {};
  std::vector<MetricSummary::OperatingPoint> points;
  double alarms = 0;
  double hits = 0;
  double next = 0;
  for (const auto& bin : bins) {
    alarms += static_cast<double>(bin.negatives);
    hits += static_cast<double>(bin.positives);
    const double way = alarms / negatives + hits / positives;
    if (way < next && &bin != &bins.back()) continue;
    next = way + kLeastStride;
    points.push_back({.threshold = bin.score,
                      .false_positive_rate = alarms / negatives,
                      .true_positive_rate = hits / positives,
                      .precision = hits / (hits + alarms)});
  }
  return points;
}

std::vector<MetricSummary::CalibrationBin> CalibrationOf(const Bins& bins) {
  constexpr int kTenths = 10;
  std::vector<MetricSummary::CalibrationBin> tenths(kTenths);
  for (const auto& [score, negatives, positives] : bins) {
    if (std::isnan(score) || score < 0 || score > 1) return {};
    auto& tenth = tenths[std::min(static_cast<int>(score * kTenths), kTenths - 1)];
    tenth.samples += negatives + positives;
    tenth.probability += score * static_cast<double>(negatives + positives);
    tenth.positives += static_cast<double>(positives);
  }
  std::erase_if(tenths, [](const auto& tenth) { return tenth.samples == 0; });
  for (auto& tenth : tenths) {
    tenth.probability /= static_cast<double>(tenth.samples);
    tenth.positives /= static_cast<double>(tenth.samples);
  }
  return tenths;
}

// Of those figures that are defined.
template <typename Items, typename Figure>
double MeanOver(const Items& items, const Figure& figure) {
  double sum = 0;
  double count = 0;
  for (const auto& item : items) {
    const double value = figure(item);
    if (std::isnan(value)) continue;
    sum += value;
    ++count;
  }
  return sum / count;
}

class Summarizer {
 public:
  Summarizer(const Scoring& scoring, const proto::Tally& tally) : scoring_(scoring), tally_(tally) {
    for (const proto::Tally::Share& share : tally.shares()) Add(share);
    points_ = static_cast<double>(sums_.samples * scoring.positions);
    if (scoring.task == Scoring::Task::kClasses ||
        (scoring.ignored && scoring.binary() && !tally.confusion().empty())) {
      points_ = 0;
      for (const auto& cell : tally.confusion()) points_ += static_cast<double>(cell.samples());
    }
    for (auto& [mae, mse] : columns_) {
      mae /= points_;
      mse /= points_;
    }
    std::map<int, ScoreHistogram> histograms;
    for (const proto::Tally::Histogram& part : tally.histograms()) {
      histograms.try_emplace(part.column(), CurvesOf(scoring)).first->second.Add(part);
    }
    for (const auto& [column, histogram] : histograms) curves_.push_back(histogram.Descending());
  }

  MetricSummary Summarize(std::span<const MetricKind> metrics) const {
    MetricSummary summary = {.totals = sums_.ToProto()};
    for (const MetricKind kind : metrics) {
      Metric& metric = *summary.totals.add_metrics();
      metric.set_kind(kind);
      metric.set_value(HigherIsBetter(kind) && tally_.soft_labels() ? kUndefined : ValueOf(kind));
    }
    if (scoring_.task == Scoring::Task::kNumbers) summary.columns = columns_;
    if (tally_.soft_labels()) return summary;
    if (scoring_.task == Scoring::Task::kClasses || scoring_.binary()) {
      for (const auto& cell : tally_.confusion())
        summary.confusion[{cell.label(), cell.predicted()}] += cell.samples();
    }
    if (curves_.size() == 1) {
      summary.roc = RocOf(curves_.front());
      summary.calibration = CalibrationOf(curves_.front());
    }
    return summary;
  }

 private:
  void Add(const proto::Tally::Share& share) {
    sums_ += MetricSums::FromProto(share.totals());
    log_loss_ += share.log_loss();
    divergence_ += share.divergence();
    poisson_ += share.poisson();
    const int columns = std::min(share.absolute_errors_size(), share.squared_errors_size());
    if (columns > std::ssize(columns_)) columns_.resize(columns);
    for (int i = 0; i < columns; ++i) {
      columns_[i].mae += share.absolute_errors(i);
      columns_[i].mse += share.squared_errors(i);
    }
  }

  double ValueOf(MetricKind kind) const {
    using Errors = MetricSummary::Errors;
    const double values = points_ * static_cast<double>(scoring_.width);
    switch (kind) {
      case Metric::LOSS:
        return sums_.loss();
      case Metric::ACCURACY:
        return static_cast<double>(sums_.correct) / points_;
      case Metric::TOP5:
        return std::accumulate(tally_.in_top5().begin(), tally_.in_top5().end(), 0.0) / points_;
      case Metric::AUC:
        return MeanOver(curves_, AreaUnder);
      case Metric::LOGLOSS:
        return log_loss_ / (scoring_.task == Scoring::Task::kClasses ? points_ : values);
      case Metric::MAE:
        return MeanOver(columns_, std::mem_fn(&Errors::mae));
      case Metric::MSE:
        return MeanOver(columns_, std::mem_fn(&Errors::mse));
      case Metric::RMSE:
        return MeanOver(columns_, [](const Errors& errors) { return std::sqrt(errors.mse); });
      case Metric::KL_DIVERGENCE:
        return divergence_ / values;
      case Metric::POISSON:
        return poisson_ / values;
      default:
        return MeanOver(OutcomesOf(scoring_, tally_),
                        [&](const auto& entry) { return entry.second.Figure(kind); });
    }
  }

  const Scoring& scoring_;
  const proto::Tally& tally_;
  MetricSums sums_;
  double points_ = 0;  // The samples, or the positions in their maps.
  double log_loss_ = 0;
  double divergence_ = 0;
  double poisson_ = 0;
  std::vector<MetricSummary::Errors> columns_;
  std::vector<Bins> curves_;
};

}  // namespace

MetricSummary SummarizeTally(const Scoring& scoring, std::span<const MetricKind> metrics,
                             const proto::Tally& tally) {
  return Summarizer(scoring, tally).Summarize(metrics);
}

}  // namespace podring
