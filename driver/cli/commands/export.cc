#include "driver/cli/commands/export.h"

#include <absl/status/status_macros.h>
#include <spdlog/spdlog.h>

#include "data/own_inputs.h"
#include "models/export/export.h"
#include "models/files/output_folder.h"
#include "models/files/trained_model.h"
#include "storage/storage.h"

namespace podring {
namespace {

absl::Status WriteOnnx(const ExportCommand& command) {
  ABSL_RETURN_IF_ERROR(CheckSparesInputs("--output", command.output, {.models = {command.model}}));
  ABSL_RETURN_IF_ERROR(CheckOutputFile(command.output, command.overwrite));
  ABSL_ASSIGN_OR_RETURN(const proto::SavedModel saved, ReadSavedModel(command.model));
  const absl::StatusOr<onnx::Exported> exported = onnx::Export(saved, command.raw_input);
  if (!exported.ok()) return storage::BadFile(command.model, exported.status().message());
  ABSL_RETURN_IF_ERROR(storage::WriteFile(command.output, exported->bytes));
  spdlog::info("wrote {}; its input is {}", command.output, exported->expected_input);
  return absl::OkStatus();
}

}  // namespace

ExitCode Export(const ExportCommand& command) {
  const absl::Status status = WriteOnnx(command);
  return status.ok() ? kSucceeded : RefuseOrFail(status);
}

}  // namespace podring
