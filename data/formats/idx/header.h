// An IDX header is two zero bytes, a type, a rank, and that many 32-bit sizes. It and the values
// are big-endian.
#pragma once

#include <absl/status/statusor.h>

#include <string>

#include "data/formats/array/file.h"

namespace podring {

// Labels have one or two dimensions, and images have two to four.
absl::StatusOr<ArrayHeader> ReadIdxImagesHeader(const std::string& uri, ByteReader& reader);
absl::StatusOr<ArrayHeader> ReadIdxLabelsHeader(const std::string& uri, ByteReader& reader);

}  // namespace podring
