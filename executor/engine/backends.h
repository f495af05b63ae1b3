#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "executor/engine/stage.h"
#include "models/import/examiner.h"
#include "proto/control.pb.h"

namespace podring {

struct BackendOptions {
  proto::TrainingSpec::Engine engine = proto::TrainingSpec::AUTO;
  proto::TrainingSpec::Precision precision = proto::TrainingSpec::FLOAT32;  // Of tuned stages.
  proto::Isa isa = proto::PORTABLE;
  int capacity = 1;            // The most samples in a batch.
  bool with_programs = false;  // Whether it must run a graph's programs too, on LibTorch.
};

// LibTorch's backend lives in a module that is loaded here on first use: its libraries take longer
// to load than everything else that precedes a job's first step, and more memory than a small job.
absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(const BackendOptions& options);

// It loads that module too.
absl::StatusOr<std::unique_ptr<Examiner>> MakeExaminer();

}  // namespace podring
