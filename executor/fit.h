#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include "executor/ring/all_reduce.h"
#include "executor/workspace.h"
#include "proto/control.pb.h"

namespace podring {

// Trains, and validates after each epoch. The executor of rank 0 also reports progress and returns
// the state.
absl::StatusOr<proto::Fitted> Fit(const proto::Fit& command, const LoadedData& data,
                                  const Resources& resources, Placement placement, Link* link,
                                  absl::FunctionRef<void(const proto::Progress&)> report);

}  // namespace podring
