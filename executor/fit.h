#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "executor/trainer.h"
#include "proto/control.pb.h"

namespace podring {

// Runs all of a trainer's steps. The executor of rank 0 also reports progress and returns the
// state.
absl::StatusOr<proto::Fitted> Fit(Trainer& trainer, int rank,
                                  absl::FunctionRef<void(const proto::Progress&)> report);

}  // namespace podring
