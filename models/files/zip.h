// The zip archives that PyTorch writes. A member's name is its path below the one folder that holds
// everything. A fault is a one-line INVALID_ARGUMENT, written to follow "FILE: ".
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <map>
#include <string>
#include <string_view>

namespace podring {

// Visits each member's contents in one or more pieces, with their offset in the member.
absl::Status ScanTorchZip(
    std::string_view bytes,
    absl::FunctionRef<void(const std::string& name, size_t offset, std::string_view piece)> visit);

using ZipMembers = std::map<std::string, std::string, std::less<>>;

absl::StatusOr<ZipMembers> ReadTorchZip(std::string_view bytes);

}  // namespace podring
