// Parts of podring that are loaded only by the jobs that need them.
#pragma once

#include <absl/status/statusor.h>

#include <string_view>

namespace podring {

// A function of the library `file`, which is in the lib/ beside this program's bin/. The library
// stays loaded: what it makes points into it, and LibTorch does not survive being unloaded.
// An error says "cannot load PURPOSE".
absl::StatusOr<void*> LoadFromModule(std::string_view file, const char* function,
                                     std::string_view purpose);

}  // namespace podring
