#include "executor/engine/backends.h"

#include <absl/strings/str_cat.h>
#include <dlfcn.h>

#include "executor/engine/torch/module.h"
#include "executor/engine/tuned/backend.h"

namespace podring {

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(proto::TrainingSpec::Engine engine,
                                                     proto::Isa isa, int capacity) {
  if (engine != proto::TrainingSpec::TORCH) return MakeTunedBackend(isa, capacity);

  // Never closed: LibTorch does not survive being unloaded.
  void* module = dlopen("$ORIGIN/../lib/libpodring_torch.so", RTLD_LAZY | RTLD_LOCAL);
  void* entry = module != nullptr ? dlsym(module, "PodringNewTorchBackend") : nullptr;
  if (entry == nullptr) {
    return absl::InternalError(absl::StrCat("cannot load the LibTorch engine: ", dlerror()));
  }
  return std::unique_ptr<Backend>(
      reinterpret_cast<decltype(&PodringNewTorchBackend)>(entry)(capacity));
}

}  // namespace podring
