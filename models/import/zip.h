#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <string>
#include <string_view>

namespace podring {

// By their paths below the one folder that PyTorch puts everything in.
using ZipMembers = std::map<std::string, std::string, std::less<>>;

// A fault is a one-line INVALID_ARGUMENT, written to follow "FILE: ".
absl::StatusOr<ZipMembers> ReadTorchZip(std::string_view bytes);

}  // namespace podring
