// Counts and sums over samples, from which models/metrics/summary.h works out the metrics.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

#include "common/metric_sums.h"
#include "models/metrics/scoring.h"
#include "proto/control.pb.h"

namespace podring {

// How often each probability was given to a negative and to a positive sample. Past a number of
// distinct values it drops their last bits, as few as will do, so the order of adding is
// immaterial.
class ScoreHistogram {
 public:
  struct Bin {
    float score;  // The least in it.
    int64_t negatives;
    int64_t positives;
  };

  // `columns` histograms share the memory.
  explicit ScoreHistogram(int64_t columns);

  void Add(float score, bool positive);
  void Add(const proto::Tally::Histogram& more);
  void WriteTo(proto::Tally::Histogram& histogram) const;
  std::vector<Bin> Descending() const;

 private:
  void Count(uint32_t key, int64_t negatives, int64_t positives);
  void DropBit();

  size_t most_bins_;
  int dropped_bits_ = 0;
  absl::flat_hash_map<uint32_t, std::array<int64_t, 2>> bins_;
};

class Tallier {
 public:
  Tallier(const Scoring& scoring, std::span<const MetricKind> metrics);

  // One sample's first output and its targets, as `scoring` has them.
  void Add(std::span<const float> outputs, std::span<const float> targets);
  // Ends a share of the split, with the loss over the samples that were added since the last.
  void EndShare(MetricSums sums);
  proto::Tally Finish() &&;

 private:
  void AddClass(int32_t label);
  void AddFlags();
  void AddErrors();

  Scoring scoring_;
  bool counts_classes_;
  bool ranks_;
  bool has_log_loss_;
  bool has_errors_;
  bool has_divergences_;
  std::vector<double> outputs_;  // Of one position, like the next.
  std::vector<double> targets_;
  int64_t correct_ = 0;  // In this share.
  int64_t in_top5_ = 0;
  proto::Tally::Share share_;
  proto::Tally tally_;
  absl::flat_hash_map<std::tuple<int32_t, int32_t, int32_t>, int64_t> confusion_;
  std::vector<ScoreHistogram> histograms_;
};

// How many histograms a tally has for the AUC.
inline int64_t CurvesOf(const Scoring& scoring) { return scoring.binary() ? 1 : scoring.width; }

}  // namespace podring
