#pragma once

#include <cstdint>

#include "proto/job.pb.h"

namespace podring {

// What a dataset's labels look like, going by its first samples.
struct LabelSummary {
  int64_t size = 0;    // The numbers in a label. 0 if there are no labels.
  bool whole = false;  // Whether all are whole numbers.
  bool classes =
      false;  // Whether they could be classes: one whole number from 0, or a one-hot row.
  double least = 0;
  double most = 0;
};

// `sample_size` is the values in a sample when the labels are left out, so that no feature is taken
// for a label. A dataset that cannot be opened has no labels; reading it will say why.
LabelSummary SummarizeLabels(proto::DataSpec spec, int64_t sample_size);

}  // namespace podring
