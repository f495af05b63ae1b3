// A .npy header is a magic string, a version, a length, and a Python dictionary of that length.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "data/formats/array/file.h"

namespace podring {

absl::StatusOr<ArrayHeader> ReadNpyHeader(const std::string& uri, ByteReader& reader);

// For an array in C order. `type` is as NumPy spells it, such as "<f4".
std::string NpyHeader(std::string_view type, std::span<const int64_t> dims);

}  // namespace podring
