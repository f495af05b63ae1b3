// The running sums from which every metric follows.
#pragma once

#include <cstdint>

#include "proto/checkpoint.pb.h"

namespace podring {

// Over some samples. Sums of the same shares in the same order give the same bits, whichever
// executors measured them.
struct MetricSums {
  int64_t samples = 0;
  int64_t correct = 0;
  double loss_sum = 0;
  double weight = 0;  // The mean loss's denominator: `samples`, unless classes are weighted.

  static MetricSums FromProto(const proto::Totals& totals) {
    return {totals.samples(), totals.correct(), totals.loss_sum(), totals.weight()};
  }

  proto::Totals ToProto() const {
    proto::Totals totals;
    totals.set_samples(samples);
    totals.set_correct(correct);
    totals.set_loss_sum(loss_sum);
    totals.set_weight(weight);
    return totals;
  }

  MetricSums& operator+=(const MetricSums& more) {
    samples += more.samples;
    correct += more.correct;
    loss_sum += more.loss_sum;
    weight += more.weight;
    return *this;
  }

  double loss() const { return loss_sum / weight; }
  double accuracy() const { return static_cast<double>(correct) / samples; }
};

}  // namespace podring
