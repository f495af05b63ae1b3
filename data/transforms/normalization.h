// Which numbers scale one of a dataset's inputs for a model.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "data/sampling/load.h"
#include "proto/job.pb.h"

namespace podring {

// Fills in the divisor, the mean and the std, unless `asked` has a divisor, as a saved model's
// does. STANDARD takes a pass over the training split, whose bits depend only on the samples and
// their order. INVALID_ARGUMENT if `asked` does not suit the data.
absl::StatusOr<proto::Normalization> ResolveNormalization(const proto::Normalization& asked,
                                                          const LoadedData& all, int input = 0);

// The one that leaves values as they are.
proto::Normalization NoNormalization();

// For the log, where AUTO may be a poor choice. Empty for other kinds.
std::vector<std::string> NormalizationNotes(const proto::Normalization& asked,
                                            const LoadedData& all);

}  // namespace podring
