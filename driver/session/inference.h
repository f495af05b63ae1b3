// Scoring a model and predicting with it, on a group of executors.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "driver/clusters/launcher.h"
#include "driver/coordination/coordinator.h"
#include "driver/job/binding.h"
#include "driver/job/model_source.h"
#include "podring/podring.h"

namespace podring {

// A model that has weights, and how to run it.
struct ReadyModel {
  ModelSource source;
  proto::TrainingSpec training;  // What proto::Evaluate needs of one.
  proto::DataSpec data;          // What it was just trained on. It has no URI if it was loaded.
  std::vector<int> metrics;      // As that job asked for them.
  bool quiet = false;            // Whether running it leaves out what training has logged.
};

// The data that it is `for_run` on may give the shape that its file lacks.
absl::StatusOr<ReadyModel> LoadModel(const Launcher& launcher, const ModelOptions& options,
                                     const EvaluateOptions& for_run = {},
                                     const SessionAids& aids = {});

// With what the driver can check before any executor starts.
absl::StatusOr<Task> MakeInferenceTask(const Launcher& launcher, const ReadyModel& model,
                                       const EvaluateOptions& options, Model::Purpose purpose);

absl::StatusOr<Evaluation> RunEvaluation(Coordinator& coordinator, const ReadyModel& model,
                                         const Task& task);

// Takes the values for the next run of samples. `samples` counts all runs.
using PredictionSink = absl::FunctionRef<absl::Status(const Predictions& run)>;

absl::Status RunPrediction(Coordinator& coordinator, const ReadyModel& model, const Task& task,
                           PredictionSink sink);

// Takes the next sample's mask as a PNG file. `samples` counts all.
using MaskSink = absl::FunctionRef<absl::Status(std::string_view png, int64_t samples)>;

// For a model that PredictsMasks. Without `photo_sizes`, a mask has the size of the model's input.
absl::Status RunMaskPrediction(Coordinator& coordinator, const ReadyModel& model, const Task& task,
                               std::span<const proto::Shape> photo_sizes, MaskSink sink);

// Those of the model's import, and of reading the data.
void LogWarningsAndNotes(const ModelSource& source, const proto::DataInfo& data);

}  // namespace podring
