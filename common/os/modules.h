// Parts of podring that are loaded only by the jobs that need them.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <string_view>

namespace podring {

// The folder with podring's bin/ and lib/, one of which holds the code that is running.
std::filesystem::path InstallFolder();

// A function of the library `file`, which is in that lib/. The library
// stays loaded: what it makes points into it, and LibTorch does not survive being unloaded.
// An error says "cannot load PURPOSE".
absl::StatusOr<void*> LoadFromModule(std::string_view file, const char* function,
                                     std::string_view purpose);

}  // namespace podring
