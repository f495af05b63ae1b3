#include "driver/cli/commands/export.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <google/protobuf/json/json.h>
#include <spdlog/spdlog.h>

#include "data/own_inputs.h"
#include "models/export/export.h"
#include "models/files/output_folder.h"
#include "models/files/trained_model.h"
#include "storage/storage.h"

namespace podring {
namespace {

absl::Status WriteSchema(const proto::Schema& schema, const std::string& output) {
  std::string text;
  ABSL_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(
      schema, &text, {.preserve_proto_field_names = true, .unquote_int64_if_possible = true}));
  return storage::WriteFile(output, text + "\n");
}

absl::Status WriteExport(const ExportCommand& command) {
  ABSL_RETURN_IF_ERROR(CheckSparesInputs("--output", command.output, {.models = {command.model}}));
  ABSL_RETURN_IF_ERROR(CheckOutputFile(command.output, command.overwrite));
  ABSL_ASSIGN_OR_RETURN(const proto::SavedModel saved, ReadSavedModel(command.model));
  if (absl::EndsWithIgnoreCase(command.output, ".json"))
    return WriteSchema(saved.schema(), command.output);
  const absl::StatusOr<onnx::Exported> exported = onnx::Export(saved, command.raw_input);
  if (!exported.ok()) return storage::BadFile(command.model, exported.status().message());
  ABSL_RETURN_IF_ERROR(storage::WriteFile(command.output, exported->bytes));
  spdlog::info("wrote {}; its input is {}", command.output, exported->expected_input);
  return absl::OkStatus();
}

}  // namespace

ExitCode Export(const ExportCommand& command) {
  const absl::Status status = WriteExport(command);
  return status.ok() ? kSucceeded : RefuseOrFail(status);
}

}  // namespace podring
