#include "driver/cli/submission/model_command.h"

#include <absl/status/status_macros.h>

#include <string>
#include <utility>

#include "data/tables/census.h"
#include "driver/job/carried_recipe.h"
#include "driver/job/job_spec.h"
#include "driver/session/fit_request.h"
#include "k8s/objects/objects.h"
#include "models/files/saved_model.h"
#include "storage/storage.h"

namespace podring {
namespace {

bool IsHere(const std::string& uri) { return !storage::IsRemote(uri) && storage::Stat(uri).ok(); }

bool DriverPodSees(const Launcher& launcher, const std::string& uri) {
  return PodSees(uri, k8s::LastingMounts(launcher.driver_template()));
}

bool LeftToThePod(const Launcher& launcher, const std::string& model) {
  return !IsPythonModel(model) && DriverPodSees(launcher, model) && !IsHere(model);
}

void PackModel(const Launcher& launcher, const ModelSource& source, DriverCommand& driver_command) {
  const bool in_place = !IsPythonModel(source.name) && DriverPodSees(launcher, source.name);
  if (source.build || in_place) return;
  proto::SavedModel saved = source.saved;
  // A .podring file holds at most 2 GiB, and its reader keeps it all in memory.
  constexpr size_t kMostInlineBytes = 1 << 20;
  if (saved.weights().size() > kMostInlineBytes) {
    driver_command.model_weights = saved.weights();
    saved.clear_weights();
  }
  driver_command.payloads["--model"] = SerializeSavedModel(std::move(saved));
  std::erase_if(driver_command.arguments, [](const std::string& word) {
    return word.starts_with("--py-files=") || word.starts_with("--config=");
  });
}

// Clears `uri` if only the pod can read it.
void CarryFile(const std::string& flag, std::string& uri, DriverCommand& driver_command) {
  if (uri.empty()) return;
  driver_command.inputs[flag] = uri;
  if (!IsHere(uri)) uri.clear();
}

// Weights travel without their folder, so what only that knows is written into them.
absl::Status PackWeights(const Launcher& launcher, const std::string& flag,
                         const ModelSource& source, DriverCommand& driver_command) {
  if (!source.weights || !source.weights->needs_folder ||
      DriverPodSees(launcher, driver_command.inputs.at(flag))) {
    return absl::OkStatus();
  }
  driver_command.inputs.erase(flag);
  ABSL_ASSIGN_OR_RETURN(
      const absl::Cord weights,
      WithNormalization(source.weights->contents, source.saved.recipe().normalization()));
  driver_command.payloads[flag] = std::string(weights);
  return absl::OkStatus();
}

}  // namespace

absl::Status AddTraining(const Launcher& launcher, FitOptions fit, DriverCommand& driver_command) {
  CarryFile("--schema", fit.reading.schema, driver_command);
  if (!fit.continue_from.empty()) {
    if (!DriverPodSees(launcher, fit.continue_from)) {
      return storage::BadFile(
          "--continue-from " + fit.continue_from,
          "is out of the driver's reach; put it on a --volume, s3:// or nfs://");
    }
    if (fit.model.empty() || IsZooModel(fit.model)) return absl::OkStatus();
  }
  proto::SurveyTable survey;
  ABSL_ASSIGN_OR_RETURN(const proto::JobSpec spec, MakeJobSpec(launcher.options().context, fit));
  *survey.mutable_spec() = spec.data();
  survey.set_model(proto::SurveyTable::DEFAULT);
  // The driver's pod has its executors count the table, and makes the model then.
  if (IsSizedByTable(fit.model) || (fit.model.empty() && spec.data().has_windowing()) ||
      (fit.model.empty() && IsHere(fit.data) && BytesToSurvey(survey).value_or(0) > 0))
    return absl::OkStatus();
  CarryFile("--init-weights", fit.init_weights, driver_command);
  if (!fit.model.empty() && LeftToThePod(launcher, fit.model)) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const FitRequest request, MakeRequestWithoutData(launcher, fit));
  PackModel(launcher, request.source, driver_command);
  if (!fit.continue_from.empty()) return absl::OkStatus();
  return PackWeights(launcher, "--init-weights", request.source, driver_command);
}

absl::Status AddApplying(const Launcher& launcher, ApplyCommand command,
                         DriverCommand& driver_command) {
  const bool in_cluster = !launcher.driver_template().is_null();
  if (in_cluster && launcher.ExecutorsSee(command.output) &&
      !DriverPodSees(launcher, command.output)) {
    return absl::InvalidArgumentError(
        "--output " + command.output +
        " is written by the driver, whose pod lacks that volume; give the driver the volume too");
  }
  ModelOptions& model = command.model;
  CarryFile("--schema", command.run.reading.schema, driver_command);
  const bool had_weights = !model.weights.empty();
  CarryFile("--weights", model.weights, driver_command);
  const bool weights_away = had_weights && model.weights.empty();
  if (LeftToThePod(launcher, model.model) || (weights_away && IsZooModel(model.model))) {
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(const ApplyRequest request, MakeApplyRequest(launcher, command));
  PackModel(launcher, request.model.source, driver_command);
  return PackWeights(launcher, "--weights", request.model.source, driver_command);
}

}  // namespace podring
