#include "common/modules.h"

#include <absl/strings/str_cat.h>
#include <dlfcn.h>

#include <filesystem>

namespace podring {

absl::StatusOr<void*> LoadFromModule(std::string_view file, const char* function,
                                     std::string_view purpose) {
  // Not $ORIGIN, which under a sanitizer is the folder of the sanitizer's library.
  const std::filesystem::path bin = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  void* module = dlopen((bin.parent_path() / "lib" / file).c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* address = module != nullptr ? dlsym(module, function) : nullptr;
  if (address != nullptr) return address;
  return absl::InternalError(absl::StrCat("cannot load ", purpose, ": ", dlerror()));
}

}  // namespace podring
