#include "driver/cli/commands/import.h"

#include <absl/status/status_macros.h>
#include <spdlog/spdlog.h>

#include <string>
#include <utility>

#include "data/own_inputs.h"
#include "driver/clusters/launcher.h"
#include "driver/job/job_spec.h"
#include "driver/job/model_source.h"
#include "models/files/output_folder.h"
#include "models/files/saved_model.h"
#include "storage/storage.h"

namespace podring {
namespace {

absl::Status WriteImported(const ImportCommand& command) {
  const FitOptions& job = command.job;
  if (IsZooModel(job.model)) {
    return absl::InvalidArgumentError(
        "--model " + job.model + " is built in, and needs no import; give it to `podring train`");
  }
  ABSL_ASSIGN_OR_RETURN(const Launcher launcher, Launcher::Create(command.launch));
  ABSL_ASSIGN_OR_RETURN(const proto::JobSpec spec, MakeJobSpec(launcher.options().context, job));
  ABSL_RETURN_IF_ERROR(CheckSparesInputs(
      "--output", command.output,
      {.data = spec.data(), .models = {job.model}, .files = job.tracing.py_files}));
  ABSL_RETURN_IF_ERROR(CheckOutputFile(command.output, command.overwrite));

  ABSL_ASSIGN_OR_RETURN(ModelSource source, ReadModelToTrain(launcher, job, spec.data()));
  for (const std::string& warning : source.saved.warnings()) {
    spdlog::warn("{}: {}", source.name, warning);
  }
  ABSL_RETURN_IF_ERROR(
      storage::WriteFile(command.output, SerializeSavedModel(std::move(source.saved))));
  spdlog::info("wrote {}", command.output);
  return absl::OkStatus();
}

}  // namespace

ExitCode Import(const ImportCommand& command) {
  const absl::Status status = WriteImported(command);
  return status.ok() ? kSucceeded : RefuseOrFail(status);
}

}  // namespace podring
