#include "models/metrics/scoring.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "models/graph/calls.h"
#include "models/graph/model.h"

namespace podring {
namespace {

using proto::LossSpec;
using proto::Metric;
using Link = Scoring::Link;

// The name of the operation that gives the first output, apart from changes of shape.
std::string_view LastOperation(const proto::Function& function) {
  int id = function.outputs(0).id();
  for (const proto::Call& call : std::views::reverse(function.calls())) {
    if (call.results().empty() || call.results(0).id() != id) continue;
    if (!IsOneOf(call,
                 {"squeeze", "unsqueeze", "view", "reshape", "flatten", "contiguous", "to"})) {
      return BaseName(call);
    }
    id = call.arguments(0).value();
  }
  return "";
}

// Of a model with a loss of its own: how its outputs become chances, if they are any.
std::optional<Link> LinkToChances(const proto::Graph& graph) {
  const auto takes_logits = [](const proto::Call& call) {
    return IsOneOf(call, {"binary_cross_entropy_with_logits"});
  };
  if (LastOperation(graph.prediction()).starts_with("sigmoid")) return Link::kIdentity;
  if (std::ranges::any_of(graph.scoring().calls(), takes_logits)) return Link::kSigmoid;
  return std::nullopt;
}

Link LinkToClasses(const proto::Graph& graph) {
  const std::string_view last = LastOperation(graph.prediction());
  if (last.ends_with("softmax"))
    return last.ends_with("log_softmax") ? Link::kExp : Link::kIdentity;
  return LinkToChances(graph).value_or(Link::kSoftmax);
}

Scoring OfValues(Scoring::Task task, Link link, const std::vector<int64_t>& dims,
                 bool has_columns) {
  const bool flat = has_columns && dims.size() <= 1;
  return {.task = task,
          .link = link,
          .width = flat ? CountOf(dims) : 1,
          .positions = flat ? 1 : CountOf(dims)};
}

Scoring OfOwnLoss(const LossSpec& loss, const proto::Graph& graph, int classes) {
  using enum Scoring::Task;
  if (graph.scoring().outputs_size() < 2) return {};
  const std::vector<int64_t> dims = PredictionDims(graph);
  const int64_t outputs = CountOf(dims);
  const std::optional<Link> chances = LinkToChances(graph);
  if (loss.target() == LossSpec::CLASS) {
    if (outputs >= std::max(classes, 2))
      return {.task = kClasses, .link = LinkToClasses(graph), .width = outputs};
    return outputs == 1 && classes <= 2 && chances ? Scoring{.task = kClasses, .link = *chances}
                                                   : Scoring();
  }
  if (graph.labels().empty()) return {};
  const int64_t targets = CountOf(DimsOfSample(graph.labels(0)));
  if (targets == outputs) {
    return OfValues(chances ? kFlags : kNumbers, chances.value_or(Link::kIdentity), dims,
                    loss.target() == LossSpec::NUMBERS);
  }
  if (graph.labels(0).dtype() != kInt64 || dims.empty() || dims[0] * targets != outputs) return {};
  return {.task = kClasses, .link = LinkToClasses(graph), .width = dims[0], .positions = targets};
}

std::vector<MetricKind> UsualMetrics(const Scoring& scoring) {
  if (scoring.task == Scoring::Task::kNumbers) return {Metric::MAE, Metric::MSE, Metric::RMSE};
  if (scoring.task == Scoring::Task::kNone) return {};
  if (scoring.positions > 1) return {Metric::IOU};
  if (scoring.binary()) return {Metric::ACCURACY, Metric::AUC, Metric::LOGLOSS};
  return scoring.task == Scoring::Task::kClasses ? std::vector{Metric::ACCURACY}
                                                 : std::vector<MetricKind>();
}

}  // namespace

void Scoring::ApplyLink(std::span<double> outputs) const {
  if (link == Link::kIdentity) return;
  const double highest = link == Link::kSoftmax ? std::ranges::max(outputs) : 0;
  double sum = 0;
  for (double& x : outputs)
    sum += x = link == Link::kSigmoid ? 1 / (1 + std::exp(-x)) : std::exp(x - highest);
  if (link != Link::kSoftmax) return;
  for (double& x : outputs) x /= sum;
}

int32_t Scoring::ClassOf(std::span<const double> outputs) const {
  if (outputs.size() > 1 || link == Link::kSoftmax || link == Link::kExp) {
    return static_cast<int32_t>(std::ranges::max_element(outputs) - outputs.begin());
  }
  return outputs[0] > (link == Link::kSigmoid ? 0 : 0.5) ? 1 : 0;
}

std::optional<int> IgnoredByLoss(const proto::Graph& graph) {
  for (const proto::Call& call : graph.scoring().calls()) {
    if (const auto ignored = IntegerOf(ArgumentOf(call, "ignore_index")))
      return static_cast<int>(*ignored);
  }
  return std::nullopt;
}

bool PredictsMasks(const proto::Graph& graph) {
  if (graph.prediction().outputs().empty()) return false;
  const size_t rank = PredictionDims(graph).size();
  return (rank == 2 || rank == 3) &&
         std::ranges::any_of(graph.inputs(), [](const proto::Value& input) {
           return DimsOfSample(input).size() == 3;
         });
}

Scoring ScoringOf(const LossSpec& loss, const proto::Graph& graph, int classes) {
  using enum Scoring::Task;
  if (graph.has_scoring()) {
    Scoring scoring = OfOwnLoss(loss, graph, classes);
    if (!scoring.has_probabilities() || scoring.positions == 1) return scoring;
    if (PredictsMasks(graph)) scoring.ignored = IgnoredByLoss(graph);
    if (loss.has_ignore_index()) scoring.ignored = loss.ignore_index();
    return scoring;
  }
  const Link link = loss.predicts_probabilities()              ? Link::kIdentity
                    : loss.kind() == LossSpec::CROSS_ENTROPY   ? Link::kSoftmax
                    : loss.kind() == LossSpec::NLL             ? Link::kExp
                    : loss.kind() == LossSpec::BCE_WITH_LOGITS ? Link::kSigmoid
                                                               : Link::kIdentity;
  const std::vector<int64_t> dims = PredictionDims(graph);
  if (loss.target() == LossSpec::CLASS)
    return {.task = kClasses, .link = link, .width = CountOf(dims)};
  const bool of_labels = loss.target() == LossSpec::NUMBERS;
  return OfValues(of_labels && loss.kind() != LossSpec::MSE ? kFlags : kNumbers, link, dims,
                  of_labels);
}

Scoring ByLabelColumn(Scoring scoring, const proto::Schema& schema) {
  const proto::Windowing& windowing = schema.windowing();
  if (scoring.task == Scoring::Task::kClasses ||
      scoring.targets() != int64_t{windowing.horizon()} * windowing.labels_size())
    return scoring;
  scoring.width = windowing.labels_size();
  scoring.positions = windowing.horizon();
  scoring.interleaved = true;
  return scoring;
}

std::optional<MetricKind> MonitoredBy(const proto::Selection& selection) {
  if (!selection.keep_best() && selection.patience() == 0 && !selection.schedules())
    return std::nullopt;
  return selection.monitor();
}

std::string MetricName(MetricKind kind) { return absl::AsciiStrToLower(Metric::Kind_Name(kind)); }

bool HigherIsBetter(MetricKind kind) {
  return kind == Metric::ACCURACY || kind == Metric::AUC || kind == Metric::PRECISION ||
         kind == Metric::RECALL || kind == Metric::F1 || kind == Metric::IOU ||
         kind == Metric::TOP5;
}

absl::StatusOr<std::vector<MetricKind>> MetricsFor(const Scoring& scoring,
                                                   std::span<const int> asked,
                                                   std::optional<MetricKind> monitored) {
  std::vector<MetricKind> kinds = asked.empty() ? UsualMetrics(scoring) : std::vector<MetricKind>();
  std::vector<int> more(asked.begin(), asked.end());
  if (monitored) more.push_back(*monitored);
  for (const int number : more) {
    const auto kind = static_cast<MetricKind>(number);
    if (std::ranges::count(kinds, kind) > 0) continue;
    kinds.push_back(kind);
    if (kind == Metric::LOSS) continue;
    const auto refuse = [&](std::string_view cause) {
      return absl::InvalidArgumentError(
          absl::StrCat(cause, ", so it has no ", MetricName(kind),
                       "; choose another for --metrics or --monitor"));
    };
    if (scoring.task == Scoring::Task::kNone)
      return refuse("the model's first output does not match its target");
    // A single number may yet turn out to be a label of 0 or 1.
    const bool classifies =
        scoring.has_probabilities() || (scoring.targets() == 1 && kind != Metric::ACCURACY);
    if ((HigherIsBetter(kind) || kind == Metric::LOGLOSS) && !classifies)
      return refuse("the model predicts no classes");
    if (kind == Metric::TOP5 && scoring.task != Scoring::Task::kClasses)
      return refuse("the model ranks no classes");
  }
  return kinds;
}

}  // namespace podring
