#include "executor/engine/backends.h"

#include <absl/status/status_macros.h>

#include "common/modules.h"
#include "executor/engine/torch/module.h"
#include "executor/engine/tuned/backend.h"

namespace podring {

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(proto::TrainingSpec::Engine engine,
                                                     proto::Isa isa, int capacity,
                                                     bool /*with_programs*/) {
  if (engine != proto::TrainingSpec::TORCH) return MakeTunedBackend(isa, capacity);

  ABSL_ASSIGN_OR_RETURN(void* entry, LoadFromModule("libpodring_torch.so", "PodringNewTorchBackend",
                                                    "the LibTorch engine"));
  return std::unique_ptr<Backend>(
      reinterpret_cast<decltype(&PodringNewTorchBackend)>(entry)(capacity));
}

}  // namespace podring
