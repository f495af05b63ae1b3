#include "executor/engine/torch_module.h"

#include <absl/status/status_macros.h>

#include "common/os/modules.h"

namespace podring {
namespace {

absl::StatusOr<void*> FromTorchModule(const char* function) {
  return LoadFromModule("libpodring_torch.so", function, "the LibTorch engine");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Stage>> MakeLibTorchStage(const StageContext& context) {
  ABSL_ASSIGN_OR_RETURN(void* entry, FromTorchModule("PodringNewLibTorchStage"));
  try {
    return std::unique_ptr<Stage>(
        reinterpret_cast<decltype(&PodringNewLibTorchStage)>(entry)(context));
  } catch (const std::runtime_error& fault) {
    return absl::InvalidArgumentError(fault.what());
  }
}

absl::StatusOr<std::unique_ptr<TraceAnalyzer>> MakeTraceAnalyzer() {
  ABSL_ASSIGN_OR_RETURN(void* entry, FromTorchModule("PodringNewTraceAnalyzer"));
  return std::unique_ptr<TraceAnalyzer>(
      reinterpret_cast<decltype(&PodringNewTraceAnalyzer)>(entry)());
}

}  // namespace podring
