#include "models/import/model_file.h"

#include <absl/status/status_macros.h>
#include <google/protobuf/util/json_util.h>

#include <exception>

#include "models/import/convert.h"
#include "models/import/exported_program.h"
#include "models/import/zip.h"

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

absl::StatusOr<proto::Trace> ReadTrace(std::string_view bytes, std::optional<Shape> shape,
                                       const TraceAnalyzer& analyzer) {
  if (bytes.starts_with("{\"format_version\"")) {
    proto::Trace trace;
    if (google::protobuf::util::JsonStringToMessage(bytes, &trace).ok()) return trace;
    return absl::InvalidArgumentError("it is cut short or damaged; trace the model again");
  }
  if (!bytes.starts_with("PK\3\4")) return NotAModel(bytes);
  ABSL_ASSIGN_OR_RETURN(const ZipMembers members, ReadTorchZip(bytes));
  if (members.contains("archive_format") || members.contains("serialized_exported_program.json")) {
    return ReadExportedProgram(members);
  }
  if (!members.contains("data.pkl")) return NotAModel(bytes);
  if (!members.contains("constants.pkl")) {
    return absl::InvalidArgumentError(
        "it is from torch.save, which leaves out the model's code; pass the model.py, or write it "
        "with torch.export.save or torch.jit.save");
  }
  if (shape) return analyzer.RecordScript(bytes, *shape);
  return absl::FailedPreconditionError("TorchScript does not say its input's shape; pass --shape");
}

}  // namespace

absl::StatusOr<proto::SavedModel> ImportModel(std::string_view bytes, std::optional<Shape> shape,
                                              const TraceAnalyzer& analyzer) {
  try {
    ABSL_ASSIGN_OR_RETURN(proto::Trace trace, ReadTrace(bytes, shape, analyzer));
    return ConvertTrace(std::move(trace), analyzer);
  } catch (const std::exception& fault) {
    return absl::InvalidArgumentError(fault.what());
  }
}

}  // namespace podring
