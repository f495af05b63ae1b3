#include "driver/watch/prometheus.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "common/step_times.h"

namespace podring::watch {
namespace {

using prometheus::MetricType;

class Families {
 public:
  explicit Families(std::string job) : job_(std::move(job)) {}

  void Begin(MetricType type, const std::string& name, const std::string& help) {
    families_.push_back({.name = "podring_" + name, .help = help, .type = type});
  }

  // To the family that began last. A figure that the job does not have is NaN, and is left out.
  void Add(double value, std::vector<prometheus::ClientMetric::Label> labels = {}) {
    if (std::isnan(value)) return;
    prometheus::ClientMetric& metric = families_.back().metric.emplace_back();
    metric.label = std::move(labels);
    // Not "job", which Prometheus gives to the scrape.
    metric.label.push_back({.name = "name", .value = job_});
    metric.counter.value = metric.gauge.value = value;
  }

  void Gauge(const std::string& name, const std::string& help, double value) {
    Begin(MetricType::Gauge, name, help);
    Add(value);
  }

  void Counter(const std::string& name, const std::string& help, double value) {
    Begin(MetricType::Counter, name, help);
    Add(value);
  }

  std::string Text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::string job_;
  std::vector<prometheus::MetricFamily> families_;
};

}  // namespace

std::string PrometheusText(const JobView& view) {
  const Progress& now = view.progress;
  const bool training = view.phase == JobView::Phase::kTraining;
  const Validation scores = view.validations.empty() ? Validation{.loss = NAN, .accuracy = NAN}
                                                     : view.validations.back().validation;
  Families metrics(view.name);
  metrics.Counter("steps_total", "Steps done.", now.step);
  metrics.Gauge("planned_steps", "Steps in the whole job.", now.total_steps);
  metrics.Gauge("epoch", "The present epoch, from 1.", now.epoch);
  metrics.Counter("samples_total", "Samples trained on.", now.samples);
  metrics.Gauge("samples_per_second", "Over about the last second.",
                training ? view.SamplesPerSecond() : 0);
  metrics.Begin(MetricType::Gauge, "loss", "The latest mean loss.");
  if (now.step > 0) metrics.Add(now.recent_loss, {{.name = "split", .value = "train"}});
  metrics.Add(scores.loss, {{.name = "split", .value = "validation"}});
  metrics.Begin(MetricType::Gauge, "accuracy_ratio", "The latest accuracy.");
  if (now.step > 0) metrics.Add(now.recent_accuracy, {{.name = "split", .value = "train"}});
  metrics.Add(scores.accuracy, {{.name = "split", .value = "validation"}});
  metrics.Begin(MetricType::Gauge, "validation_metric",
                "The latest scores on the validation split.");
  for (const auto& [name, value] : scores.metrics)
    metrics.Add(value, {{.name = "metric", .value = name}});
  metrics.Begin(MetricType::Counter, "step_seconds_total", "Where an executor's time went.");
  for (const auto& [part, seconds] : PartsOf(view.times)) {
    metrics.Add(seconds, {{.name = "part", .value = std::string(part)}});
  }
  const auto in_ring = [](const ExecutorView& executor) { return !executor.replicas.empty(); };
  metrics.Gauge("ring_executors", "Executors that train now.",
                std::ranges::count_if(view.executors, in_ring));
  metrics.Counter("lost_executors_total", "Executors lost while training.", view.losses);
  return metrics.Text();
}

}  // namespace podring::watch
