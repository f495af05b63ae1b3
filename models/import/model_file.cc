#include "models/import/model_file.h"

#include <absl/status/status_macros.h>
#include <google/protobuf/util/json_util.h>

#include <exception>

#include "common/os/spool.h"
#include "models/files/zip.h"
#include "models/import/convert.h"
#include "models/import/exported_program.h"

namespace podring {
namespace {

absl::Status NotAModel(std::string_view bytes) {
  constexpr size_t kSafetensorsHeader = 8;
  if (bytes.size() > kSafetensorsHeader && bytes.substr(kSafetensorsHeader).starts_with("{\"")) {
    return absl::InvalidArgumentError(
        "it holds weights but no model; pass it as --init-weights, and the model as --model");
  }
  return absl::InvalidArgumentError(
      "it is no model that podring reads; pass a model.py, a .pt2 from torch.export.save, a "
      "TorchScript file or an output folder");
}

absl::StatusOr<proto::Trace> ParseTrace(const absl::Cord& bytes) {
  const std::string json(
      bytes.Subcord(0, absl::Cord::Distance(bytes.char_begin(), bytes.Find("\n"))));
  size_t offset = json.size() + 1;
  proto::Trace trace;
  if (!google::protobuf::util::JsonStringToMessage(json, &trace).ok()) {
    return absl::InvalidArgumentError(
        "it is damaged, or from another version of podring's Python package; trace the model "
        "again");
  }
  for (proto::Variable& variable : *trace.mutable_variables()) {
    const absl::Cord data =
        bytes.Subcord(offset, WeightsIn(variable.dims()) * DtypeBytes(variable.dtype()));
    variable.mutable_data()->resize(data.size());
    CopyBytes(data, variable.mutable_data()->data());
    offset += data.size();
  }
  return trace;
}

absl::StatusOr<proto::Trace> ReadTrace(absl::Cord file,
                                       const std::optional<proto::Catalog>& catalog,
                                       const TraceAnalyzer& analyzer) {
  if (file.StartsWith("{\"format_version\"")) return ParseTrace(file);
  const std::string_view bytes = file.Flatten();
  if (!bytes.starts_with("PK\3\4")) return NotAModel(bytes);
  ABSL_ASSIGN_OR_RETURN(const ZipMembers members, ReadTorchZip(bytes));
  if (members.contains("archive_format") || members.contains("serialized_exported_program.json")) {
    return ReadExportedProgram(members);
  }
  if (!members.contains("data.pkl")) return NotAModel(bytes);
  if (!members.contains("constants.pkl")) {
    return absl::InvalidArgumentError(
        "it is from torch.save, which leaves out the model's code; pass the model.py with this as "
        "--init-weights, or write it with torch.export.save or torch.jit.save");
  }
  if (catalog) return analyzer.RecordScript(bytes, *catalog);
  return absl::FailedPreconditionError("TorchScript does not say its input's shape; pass --shape");
}

}  // namespace

absl::StatusOr<proto::SavedModel> ImportModel(const absl::Cord& bytes,
                                              const std::optional<proto::Catalog>& catalog,
                                              const TraceAnalyzer& analyzer) {
  try {
    ABSL_ASSIGN_OR_RETURN(proto::Trace trace, ReadTrace(bytes, catalog, analyzer));
    return ConvertTrace(std::move(trace), analyzer);
  } catch (const std::exception& fault) {
    return absl::InvalidArgumentError(fault.what());
  }
}

}  // namespace podring
