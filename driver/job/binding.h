// Where a model meets its data. What does not fit is INVALID_ARGUMENT, in one line that names both.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "driver/clusters/launcher.h"
#include "driver/job/model_source.h"
#include "models/graph/model.h"
#include "models/graph/weights.h"
#include "proto/control.pb.h"

namespace podring {

// What a model is to do with a dataset.
struct Task {
  Model::Purpose purpose = Model::Purpose::kTraining;
  proto::DataSpec data;
  proto::TrainingSpec training;
  std::vector<int> metrics;  // As in JobSpec.
};

struct BoundModel {
  Model model;
  Weights weights;
};

absl::StatusOr<BoundModel> Bind(const ModelSource& source, const Task& task,
                                const proto::DataInfo& data);

// Finds the misfits that Bind would before any pod starts, if the data is on this machine too.
absl::Status CheckBeforePods(const Launcher& launcher, const ModelSource& source, const Task& task);

}  // namespace podring
