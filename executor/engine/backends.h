#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "executor/engine/stage.h"
#include "models/import/examiner.h"
#include "proto/control.pb.h"

namespace podring {

// The backend for `engine`, for batches of up to `capacity` samples. `with_programs` makes it run
// a graph's programs too, on LibTorch.
//
// LibTorch's lives in a module that is loaded here on first use: its libraries take longer to load
// than everything else that precedes a job's first step, and more memory than a small job.
absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(proto::TrainingSpec::Engine engine,
                                                     proto::Isa isa, int capacity,
                                                     bool with_programs = false);

// It loads that module too.
absl::StatusOr<std::unique_ptr<Examiner>> MakeExaminer();

}  // namespace podring
