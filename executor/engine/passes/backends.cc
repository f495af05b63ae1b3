#include "executor/engine/passes/backends.h"

#include <absl/status/status_macros.h>

#include "common/os/modules.h"
#include "executor/engine/ops/backend.h"
#include "executor/engine/passes/mixed_backend.h"
#include "executor/engine/torch/module.h"

namespace podring {
namespace {

absl::StatusOr<void*> FromTorchModule(const char* function) {
  return LoadFromModule("libpodring_torch.so", function, "the LibTorch engine");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(const BackendOptions& options) {
  const bool only_torch = options.engine == proto::TrainingSpec::TORCH;
  if (!only_torch && !options.with_programs) return MakeTunedBackend(options);

  ABSL_ASSIGN_OR_RETURN(void* entry, FromTorchModule("PodringNewTorchBackend"));
  std::unique_ptr<Backend> torch(
      reinterpret_cast<decltype(&PodringNewTorchBackend)>(entry)(options.capacity));
  return only_torch ? std::move(torch) : MakeMixedBackend(options, std::move(torch));
}

absl::StatusOr<std::unique_ptr<TraceAnalyzer>> MakeTraceAnalyzer() {
  ABSL_ASSIGN_OR_RETURN(void* entry, FromTorchModule("PodringNewTraceAnalyzer"));
  return std::unique_ptr<TraceAnalyzer>(
      reinterpret_cast<decltype(&PodringNewTraceAnalyzer)>(entry)());
}

}  // namespace podring
