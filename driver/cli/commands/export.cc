#include "driver/cli/commands/export.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <google/protobuf/json/json.h>
#include <spdlog/spdlog.h>

#include "data/own_inputs.h"
#include "driver/job/importer.h"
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

absl::Status WriteKeras(const proto::SavedModel& saved, const ExportCommand& command) {
  ABSL_ASSIGN_OR_RETURN(const absl::Cord file,
                        ExportKeras(command.model, saved, command.raw_input));
  ABSL_RETURN_IF_ERROR(storage::WriteFile(command.output, file));
  const bool as_stored =
      command.raw_input || saved.recipe().normalization().kind() == proto::Normalization::NONE;
  spdlog::info("wrote {}; it takes {}", command.output,
               as_stored ? "the dataset's own values"
                         : "values that are normalized as in training; --raw-input builds that in");
  return absl::OkStatus();
}

absl::Status WriteExport(const ExportCommand& command) {
  ABSL_RETURN_IF_ERROR(CheckSparesInputs("--output", command.output, {.models = {command.model}}));
  ABSL_RETURN_IF_ERROR(CheckOutputFile(command.output, command.overwrite));
  ABSL_ASSIGN_OR_RETURN(const proto::SavedModel saved, ReadSavedModel(command.model));
  if (absl::EndsWithIgnoreCase(command.output, ".json"))
    return WriteSchema(saved.schema(), command.output);
  if (absl::EndsWithIgnoreCase(command.output, ".keras")) return WriteKeras(saved, command);
  const absl::StatusOr<onnx::Exported> exported = onnx::Export(saved, command.raw_input);
  if (!exported.ok()) return storage::BadFile(command.model, exported.status().message());
  ABSL_RETURN_IF_ERROR(storage::WriteFile(command.output, exported->bytes));
  spdlog::info("wrote {}; it takes {}", command.output, exported->expected_input);
  return absl::OkStatus();
}

}  // namespace

ExitCode Export(const ExportCommand& command) {
  const absl::Status status = WriteExport(command);
  return status.ok() ? kSucceeded : RefuseOrFail(status);
}

}  // namespace podring
