#include "common/os/modules.h"

#include <absl/strings/str_cat.h>
#include <dlfcn.h>
#include <link.h>

namespace podring {

// Not by $ORIGIN, which under a sanitizer is the folder of the sanitizer's library.
std::filesystem::path InstallFolder() {
  Dl_info ignored;
  link_map* own = nullptr;
  dladdr1(reinterpret_cast<void*>(&InstallFolder), &ignored, reinterpret_cast<void**>(&own),
          RTLD_DL_LINKMAP);
  const bool in_library = own != nullptr && *own->l_name != '\0';
  std::error_code error;
  return std::filesystem::canonical(in_library ? own->l_name : "/proc/self/exe", error)
      .parent_path()
      .parent_path();
}

absl::StatusOr<void*> LoadFromModule(std::string_view file, const char* function,
                                     std::string_view purpose) {
  void* module = dlopen((InstallFolder() / "lib" / file).c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* address = module != nullptr ? dlsym(module, function) : nullptr;
  if (address != nullptr) return address;
  return absl::InternalError(absl::StrCat("cannot load ", purpose, ": ", dlerror()));
}

}  // namespace podring
