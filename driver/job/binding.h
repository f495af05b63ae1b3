// Where a model meets its data. What does not fit is INVALID_ARGUMENT, in one line that names both.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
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
  // The graph before --freeze, if that was given. It is the one to save.
  std::optional<proto::Graph> unfrozen;
  std::vector<std::string> notes;  // For the log.
};

absl::StatusOr<BoundModel> Bind(const ModelSource& source, const Task& task,
                                const proto::DataInfo& data);

// Finds the misfits that Bind would before any pod starts, if the data is on this machine too.
absl::Status CheckBeforePods(const Launcher& launcher, const ModelSource& source, const Task& task);

}  // namespace podring
