#include "executor/import_command.h"

#include <absl/status/status_macros.h>

#include <cstdlib>
#include <iostream>

#include "common/exit_codes.h"
#include "common/os/spool.h"
#include "executor/engine/torch_module.h"
#include "models/files/output_folder.h"
#include "models/files/saved_model.h"
#include "models/import/model_file.h"
#include "storage/storage.h"

namespace podring {
namespace {

constexpr int64_t kMaxCatalogBytes = int64_t{1} << 30;

absl::Status Import(const std::string& file, const std::string& catalog_file,
                    const std::string& output) {
  std::optional<proto::Catalog> catalog;
  if (!catalog_file.empty()) {
    ABSL_ASSIGN_OR_RETURN(const std::string message,
                          storage::ReadFile(catalog_file, kMaxCatalogBytes));
    if (!catalog.emplace().ParseFromString(message))
      return storage::BadFile(catalog_file, "is damaged");
  }
  ABSL_ASSIGN_OR_RETURN(const absl::Cord bytes, MapFile(file));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<TraceAnalyzer> analyzer, MakeTraceAnalyzer());
  ABSL_ASSIGN_OR_RETURN(proto::SavedModel saved, ImportModel(bytes, catalog, *analyzer));
  ABSL_RETURN_IF_ERROR(
      storage::WriteFile(storage::Join(storage::Parent(output), kWeightsFile), saved.weights()));
  saved.clear_weights();
  return storage::WriteFile(output, SerializeSavedModel(std::move(saved)));
}

}  // namespace

int RunImport(const std::string& file, const std::string& catalog_file, const std::string& output) {
  const absl::Status status = Import(file, catalog_file, output);
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << status.message() << '\n';
  constexpr int kNeedsShape = 3;
  return absl::IsFailedPrecondition(status) && catalog_file.empty() ? kNeedsShape
                                                                    : kExecutorBadUsage;
}

}  // namespace podring
