// The metrics of a whole split, as docs/metrics.md defines them.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "models/metrics/scoring.h"
#include "proto/control.pb.h"

namespace podring {

struct MetricSummary {
  struct Errors {
    double mae = 0;
    double mse = 0;
  };
  // Of calling the samples positive whose probability is at least the threshold.
  struct OperatingPoint {
    double threshold = 0;
    double false_positive_rate = 0;
    double true_positive_rate = 0;
    double precision = 0;
  };
  struct CalibrationBin {
    double probability = 0;  // The mean of its samples'.
    double positives = 0;    // Their share of it.
    int64_t samples = 0;
  };

  proto::Totals totals;  // A metric that the labels leave undefined is NaN.
  std::map<std::pair<int, int>, int64_t> confusion;  // If each sample has one class.
  std::vector<Errors> columns;
  // If there are two classes.
  std::vector<OperatingPoint> roc;
  std::vector<CalibrationBin> calibration;
};

// `tally` is the concatenation of all of the split's.
MetricSummary SummarizeTally(const Scoring& scoring, std::span<const MetricKind> metrics,
                             const proto::Tally& tally);

}  // namespace podring
