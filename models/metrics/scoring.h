// What a model's first output says about its target, and so which metrics it has.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "proto/graph.pb.h"
#include "proto/job.pb.h"

namespace podring {

using MetricKind = proto::Metric::Kind;

struct Scoring {
  enum class Task : uint8_t {
    kNone,
    kClasses,  // The target is one class at each position.
    kFlags,    // Each output is the chance that its target is 1.
    kNumbers,
  };
  // From outputs to probabilities.
  enum class Link : uint8_t { kIdentity, kSigmoid, kSoftmax, kExp };

  Task task = Task::kNone;
  Link link = Link::kIdentity;
  int64_t width = 1;  // The classes, or the label columns. 1 for the positive one of two classes.
  int64_t positions = 1;       // Above 1 for a map, such as a mask. Outputs are [width][position].
  bool interleaved = false;    // Or else they are [position][width], as a forecast is.
  std::optional<int> ignored;  // The target of the positions that count for nothing.

  bool binary() const {
    return task == Task::kClasses ? width <= 2 : task == Task::kFlags && width == 1;
  }
  bool has_probabilities() const { return task == Task::kClasses || task == Task::kFlags; }
  int64_t targets() const { return task == Task::kClasses ? positions : width * positions; }

  // Turns the `width` outputs of one position into probabilities.
  void ApplyLink(std::span<double> outputs) const;
  // The highest output, or the side that a single one is on.
  int32_t ClassOf(std::span<const double> outputs) const;
};

// The ignore_index of the cross-entropy or NLL in a model's own loss, if that has one.
std::optional<int> IgnoredByLoss(const proto::Graph& graph);

// Whether the first output is an image of scores: one for each class and pixel, or for each pixel.
bool PredictsMasks(const proto::Graph& graph);

// `classes` is the data's, if known.
Scoring ScoringOf(const proto::LossSpec& loss, const proto::Graph& graph, int classes = 0);
// With a column for each label of a forecast, and a position for each step of its horizon.
Scoring ByLabelColumn(Scoring scoring, const proto::Schema& schema);

std::string MetricName(MetricKind kind);  // "auc".
bool HigherIsBetter(MetricKind kind);     // Which is so for those that count classes.

// None unless the scores decide anything.
std::optional<MetricKind> MonitoredBy(const proto::Selection& selection);

// Those that were `asked` for, or else the usual ones, and the `monitored` one. INVALID_ARGUMENT
// names one that such a model does not have.
absl::StatusOr<std::vector<MetricKind>> MetricsFor(
    const Scoring& scoring, std::span<const int> asked,
    std::optional<MetricKind> monitored = std::nullopt);

}  // namespace podring
