#include "driver/cli/commands/import.h"

#include <absl/status/status_macros.h>
#include <spdlog/spdlog.h>

#include <string>
#include <utility>

#include "data/own_inputs.h"
#include "driver/clusters/launcher.h"
#include "driver/job/job_spec.h"
#include "driver/job/loss_spec.h"
#include "driver/job/model_source.h"
#include "driver/session/inference.h"
#include "models/files/output_folder.h"
#include "models/files/trained_model.h"
#include "storage/storage.h"

namespace podring {
namespace {

// The file fixes the target of its loss, so that must not be a guess.
absl::Status CheckTarget(const FitOptions& job, const ModelSource& source) {
  const proto::Recipe& recipe = source.saved.recipe();
  if (job.loss.target) {
    if (recipe.has_loss() && recipe.loss().target() == TargetSpec(*job.loss.target)) {
      return absl::OkStatus();
    }
    return storage::BadFile(source.name,
                            "has no loss that takes this --target; give it to `podring train`");
  }
  if (IsPythonModel(job.model) && job.data.empty() && source.saved.graph().has_scoring() &&
      !recipe.input_asked_for()) {
    return storage::BadFile(source.name,
                            "has a loss that is traced for its labels; pass --data or --target");
  }
  return absl::OkStatus();
}

// A fault of the recipe stops only a job whose flags do not replace that part.
void WarnOfFaults(const ModelSource& source) {
  const proto::Recipe& recipe = source.saved.recipe();
  if (!recipe.optimizer_fault().empty()) {
    spdlog::warn("{}: {}; training will need --optimizer", source.name, recipe.optimizer_fault());
  }
  if (!recipe.schedule_fault().empty()) {
    spdlog::warn("{}: {}; training will need --schedule", source.name, recipe.schedule_fault());
  }
}

absl::Status WriteImported(const ImportCommand& command) {
  FitOptions job = command.job;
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
  ABSL_RETURN_IF_ERROR(CheckTarget(job, source));
  LogWarningsAndNotes(source, /*data=*/{});
  WarnOfFaults(source);
  ABSL_RETURN_IF_ERROR(WriteSavedModel(command.output, std::move(source.saved)));
  spdlog::info("wrote {}", command.output);
  return absl::OkStatus();
}

}  // namespace

ExitCode Import(const ImportCommand& command) {
  const absl::Status status = WriteImported(command);
  return status.ok() ? kSucceeded : RefuseOrFail(status);
}

}  // namespace podring
