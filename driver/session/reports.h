// The contents of an output folder and of an evaluation's file. Later versions may add keys to the
// JSON; a change to the meaning of one raises format_version.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "driver/session/fit.h"
#include "models/files/output_folder.h"
#include "podring/podring.h"

namespace podring {

// `ending` is the job's error, if it is unfinished.
absl::StatusOr<OutputFiles> OutputFilesOf(const FitRecord& record,
                                          const std::optional<Evaluation>& evaluation,
                                          const absl::Status& ending = absl::OkStatus());

// Only the summary and the page, for a job that has failed before its first step.
OutputFiles OutputFilesOfRefusal(watch::JobView view, const absl::Status& error);

// Which job wrote a summary.json, and the weights beside it. Empty where the text does not tell.
struct Authorship {
  std::string lineage;
  std::optional<uint32_t> weights_crc32c;
};
Authorship AuthorshipOf(std::string_view summary);

std::string EvaluationJson(const Evaluation& evaluation);

}  // namespace podring
