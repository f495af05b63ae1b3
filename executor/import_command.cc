#include "executor/import_command.h"

#include <absl/status/status_macros.h>

#include <cstdlib>
#include <iostream>

#include "common/exit_codes.h"
#include "executor/engine/passes/backends.h"
#include "models/files/saved_model.h"
#include "models/import/model_file.h"
#include "storage/storage.h"

namespace podring {
namespace {

constexpr int64_t kMaxModelFileBytes = int64_t{2} << 30;

absl::Status Import(const std::string& file, std::optional<Shape> shape,
                    const std::string& output) {
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, storage::ReadFile(file, kMaxModelFileBytes));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<TraceAnalyzer> analyzer, MakeTraceAnalyzer());
  ABSL_ASSIGN_OR_RETURN(proto::SavedModel saved, ImportModel(bytes, shape, *analyzer));
  return storage::WriteFile(output, SerializeSavedModel(std::move(saved)));
}

}  // namespace

int RunImport(const std::string& file, std::optional<Shape> shape, const std::string& output) {
  const absl::Status status = Import(file, shape, output);
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << status.message() << '\n';
  constexpr int kNeedsShape = 3;
  return absl::IsFailedPrecondition(status) && !shape ? kNeedsShape : kExecutorBadUsage;
}

}  // namespace podring
