// The folder that --output names. podring/podring.h states the rules, at CheckOutput and Save.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/cord.h>

#include <string>
#include <string_view>

#include "proto/control.pb.h"
#include "storage/storage.h"

namespace podring {

inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kGraphFile = "model.podring";
inline constexpr std::string_view kOptimizerFile = "optimizer.safetensors";
// The subfolder for a job's checkpoints, and for its files if it fails.
inline constexpr std::string_view kUnfinishedFolder = "unfinished";

struct OutputFiles {
  absl::Cord model;  // Empty, like `optimizer` and `graph`, if a failed job has none.
  absl::Cord optimizer;
  absl::Cord metrics;
  absl::Cord summary;
  absl::Cord graph;
  absl::Cord page;
  absl::Cord events;
  absl::Cord trace;  // Empty for none.
};

// A folder that is `shared` with the job's other files need not be empty. The subfolder, and what
// a killed writer has left, never count.
absl::Status CheckOutputFolder(std::string_view uri, bool overwrite, bool shared = false);

absl::Status WriteOutputFolder(std::string_view uri, bool overwrite, const OutputFiles& files);

// As proto::SurveyOutput and proto::RemoveUnfinished describe them.
absl::StatusOr<proto::OutputSurvey> SurveyOutputFolder(std::string_view uri);
absl::Status RemoveUnfinished(const proto::RemoveUnfinished& command);

// Whether a job that trains gives its files that name. Checkpoints have others.
bool IsOutputName(std::string_view name);

// Whether it is an output folder, finished or not, or a folder of nothing but such.
bool HoldsOnlyOutputs(const storage::Entry& entry);

// For a command whose --output is one file. It leaves nothing behind.
absl::Status CheckOutputFile(std::string_view uri, bool overwrite);

}  // namespace podring
