// A model as --model gives it, before it has met any data.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "driver/clusters/launcher.h"
#include "driver/job/importer.h"
#include "driver/job/table_survey.h"
#include "models/graph/model.h"
#include "podring/podring.h"
#include "proto/model.pb.h"

namespace podring {

struct ModelSource {
  struct WeightsFile {
    std::string name;     // With its flag.
    absl::Cord contents;  // As a safetensors file, whatever it was.
    bool from_podring = false;
    bool needs_folder = false;  // Whether only the files beside it tell its normalization.
    bool new_head = false;      // Whether the model keeps its own last layers.
  };

  std::string name;
  // Set for a model that takes its sizes from the data. `saved` then has no graph.
  std::function<absl::StatusOr<Model>(const Shape& input, int outputs)> build;
  proto::SavedModel saved;  // Its graph is checked.
  proto::Catalog catalog;   // Of the job's data, if that was needed and could be read from here.
  std::optional<WeightsFile> weights;  // To replace the model's own.
  // Set for a model.py. Runs it again, and follows its scheduler for that many steps.
  std::function<absl::StatusOr<proto::SavedModel>(int64_t steps)> trace;
};

// What a session lends to the reading of a model. Each part may be missing.
struct SessionAids {
  TableSurveyor surveyor;  // Its on_kubernetes is left to the callee.
  ImportCache* imports = nullptr;
  // The model itself, if the caller has imported it. --model is then only its name.
  const proto::SavedModel* imported = nullptr;
};

// What reading a model may need to know of its job.
struct ModelUse {
  std::string_view weights_flag;
  proto::DataSpec data;  // For its catalog. Any field may be empty.
  TracedJob job;
  SessionAids aids;
  bool fits_encodings = false;  // Whether a model that has none is to get some.
};

bool IsZooModel(std::string_view model);
bool IsSizedByTable(std::string_view model);  // As tabular and tcn are.

// The zoo's own spelling of `model`, if that names one of its models in any letter case. A file or
// folder at `path`, which is where `model` leads as a path, outranks all other spellings.
std::optional<std::string> ZooNameOf(std::string_view model, const std::string& path);

// The refusal of a bare name that is neither the zoo's nor a file's.
absl::Status UnknownModel(std::string_view model);

// Whether it takes Python to read: a model.py or a .keras file.
bool IsPythonModel(std::string_view model);

// Traces and imports it if need be.
absl::StatusOr<ModelSource> ReadModelSource(const Launcher& launcher, const ModelOptions& options,
                                            ModelUse use);

// The same, for the model of a training job, whose table it surveys. Fills in what `options` leave
// to the data.
absl::StatusOr<ModelSource> ReadModelToTrain(const Launcher& launcher, FitOptions& options,
                                             const proto::DataSpec& data, SessionAids aids = {},
                                             const proto::Continuation& earlier = {});

}  // namespace podring
