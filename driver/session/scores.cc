#include "driver/session/scores.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "common/metric_sums.h"
#include "data/encodings/encoder.h"

namespace podring {
namespace {

std::vector<Evaluation::Class> ScoreClasses(const Evaluation& evaluation,
                                            const proto::Schema& schema, int count) {
  const std::vector<std::string> names = ClassNamesOf(schema);
  count = std::max<int>(count, std::ssize(names));
  for (const auto& [pair, samples] : evaluation.confusion) {
    count = std::max({count, pair.first + 1, pair.second + 1});
  }
  std::vector<Evaluation::Class> classes(count);
  std::vector<int64_t> predicted(count);
  std::vector<double> correct(count);
  for (const auto& [pair, samples] : evaluation.confusion) {
    classes[pair.first].samples += samples;
    predicted[pair.second] += samples;
    if (pair.first == pair.second) correct[pair.first] = static_cast<double>(samples);
  }
  for (int label = 0; label < count; ++label) {
    Evaluation::Class& one = classes[label];
    one.name = label < std::ssize(names) ? names[label] : absl::StrCat(label);
    if (correct[label] == 0) continue;
    one.precision = correct[label] / predicted[label];
    one.recall = correct[label] / one.samples;
    one.f1 = 2 * correct[label] / (predicted[label] + one.samples);
    one.iou =
        correct[label] / (static_cast<double>(predicted[label] + one.samples) - correct[label]);
  }
  return classes;
}

std::vector<Evaluation::Column> ScoreColumns(const MetricSummary& summary,
                                             const proto::Schema& schema) {
  std::vector<Evaluation::Column> columns;
  if (schema.labels().empty()) return columns;
  const proto::Field& label = schema.labels(0);
  const bool named = label.columns_size() == std::ssize(summary.columns);
  for (int i = 0; const auto& [mae, mse] : summary.columns) {
    columns.push_back({.name = named                        ? label.columns(i)
                               : summary.columns.size() > 1 ? absl::StrCat(label.name(), "_", i)
                                                            : label.name(),
                       .metrics = {{"mae", mae}, {"mse", mse}, {"rmse", std::sqrt(mse)}}});
    ++i;
  }
  return columns;
}

}  // namespace

Validation ValidationOf(const proto::Totals& totals, bool classifies) {
  const MetricSums sums = MetricSums::FromProto(totals);
  Validation scores = {
      .samples = sums.samples,
      .loss = sums.loss(),
      .accuracy = classifies ? sums.accuracy() : std::numeric_limits<double>::quiet_NaN()};
  for (const proto::Metric& metric : totals.metrics()) {
    scores.metrics[MetricName(metric.kind())] = metric.value();
    if (metric.kind() == proto::Metric::ACCURACY) scores.accuracy = metric.value();
  }
  return scores;
}

Evaluation EvaluationOf(const MetricSummary& summary, bool classifies, const proto::Schema& schema,
                        int classes) {
  const Validation means = ValidationOf(summary.totals, classifies);
  Evaluation evaluation = {.samples = means.samples,
                           .loss = means.loss,
                           .accuracy = means.accuracy,
                           .confusion = summary.confusion,
                           .metrics = means.metrics,
                           .columns = ScoreColumns(summary, schema)};
  if (!summary.confusion.empty()) evaluation.classes = ScoreClasses(evaluation, schema, classes);
  for (const auto& [threshold, false_positives, true_positives, precision] : summary.roc) {
    evaluation.roc.push_back({threshold, false_positives, true_positives, precision});
  }
  for (const auto& [probability, positives, samples] : summary.calibration) {
    evaluation.calibration.push_back({probability, positives, samples});
  }
  return evaluation;
}

}  // namespace podring
