#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "executor/recovery/trainer.h"
#include "executor/training/workspace.h"
#include "proto/control.pb.h"

namespace podring {

// Trains the command's model on the engine. `data` and the workers must outlive it.
// If the memory does not hold `hosted` replicas, a MemoryShortage names a batch size that would
// fit.
absl::StatusOr<std::unique_ptr<Trainer>> NewModelTrainer(const proto::Fit& command,
                                                         const LoadedData& data,
                                                         const Resources& resources,
                                                         int hosted = 1);

}  // namespace podring
