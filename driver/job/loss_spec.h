// The loss: the model's own choice, with the flags on top.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "driver/job/model_source.h"
#include "podring/podring.h"
#include "proto/control.pb.h"
#include "proto/job.pb.h"

namespace podring {

absl::StatusOr<proto::LossSpec> MakeLossSpec(const LossOptions& options, const ModelSource& source);

// Whether MakeLossSpec would go by the data's labels, so that the source needs to have them.
bool TargetDependsOnLabels(const LossOptions& options, const ModelSource& source);

// Whether the input is the target though nobody asked for that, which only holds if no label fits.
bool TargetsInputByDefault(const proto::LossSpec& loss, const ModelSource& source);

// Whether no other target will do.
bool NeedsClasses(const proto::LossSpec& loss);

proto::LossSpec::Target TargetSpec(LossOptions::Target target);

proto::DataSpec::Labels LabelsFor(const proto::LossSpec& loss);

// Whether the model picks a class, so that there is an accuracy. `classes` is the data's, if known.
bool Classifies(const proto::LossSpec& loss, const proto::Graph& graph, int classes = 0);

// Whether training itself yields an accuracy.
bool CountsCorrect(const proto::LossSpec& loss, const proto::Graph& graph);

// Names the target, for the log.
std::string TargetNote(const proto::LossSpec& loss, const ModelSource& source,
                       const proto::DataInfo& data);

// What else the log says of the loss and its target.
std::vector<std::string> LossNotes(const ModelSource& source, const proto::Graph& graph,
                                   const proto::TrainingSpec& training,
                                   const proto::Schema& schema);

}  // namespace podring
