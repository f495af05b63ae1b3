// torch.optim's ReduceLROnPlateau.
#pragma once

#include <optional>
#include <vector>

#include "proto/job.pb.h"

namespace podring {

// Takes an epoch's score. Returns the new rates if it lowers any of them. Both are in the order of
// a RateChange.
std::optional<std::vector<double>> StepPlateau(const proto::TrainingSpec& training, double score,
                                               const std::vector<double>& rates,
                                               proto::Plateau::State& state);

}  // namespace podring
