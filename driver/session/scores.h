// From the executors' tallies to the figures that users get.
#pragma once

#include "models/metrics/summary.h"
#include "podring/podring.h"
#include "proto/checkpoint.pb.h"

namespace podring {

// `classifies` is as loss_spec.h has it.
Validation ValidationOf(const proto::Totals& totals, bool classifies);

// `schema` names the classes, of which there are at least `classes`, and the label columns.
Evaluation EvaluationOf(const MetricSummary& summary, bool classifies, const proto::Schema& schema,
                        int classes);

}  // namespace podring
