#include "executor/engine/backends.h"

#include <absl/status/status_macros.h>

#include "common/modules.h"
#include "executor/engine/mixed_backend.h"
#include "executor/engine/torch/module.h"
#include "executor/engine/tuned/backend.h"

namespace podring {
namespace {

absl::StatusOr<void*> FromTorchModule(const char* function) {
  return LoadFromModule("libpodring_torch.so", function, "the LibTorch engine");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(proto::TrainingSpec::Engine engine,
                                                     proto::Isa isa, int capacity,
                                                     bool with_programs) {
  const bool only_torch = engine == proto::TrainingSpec::TORCH;
  if (!only_torch && !with_programs) return MakeTunedBackend(isa, capacity);

  ABSL_ASSIGN_OR_RETURN(void* entry, FromTorchModule("PodringNewTorchBackend"));
  std::unique_ptr<Backend> torch(
      reinterpret_cast<decltype(&PodringNewTorchBackend)>(entry)(capacity));
  return only_torch ? std::move(torch) : MakeMixedBackend(isa, capacity, std::move(torch));
}

absl::StatusOr<std::unique_ptr<Examiner>> MakeExaminer() {
  ABSL_ASSIGN_OR_RETURN(void* entry, FromTorchModule("PodringNewExaminer"));
  return std::unique_ptr<Examiner>(reinterpret_cast<decltype(&PodringNewExaminer)>(entry)());
}

}  // namespace podring
