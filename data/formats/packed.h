// podring's own format, which needs no decoding and can be read in blocks.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string_view>
#include <vector>

#include "data/formats/part_writer.h"
#include "data/formats/source.h"
#include "data/storage/storage.h"

namespace podring {

// What every file starts with.
inline constexpr std::string_view kPackedMagic = "PODRING\x1a";

absl::StatusOr<std::unique_ptr<Source>> OpenPacked(std::vector<storage::Entry> parts);

absl::StatusOr<std::unique_ptr<PartWriter>> NewPackedWriter(const PartSpec& spec,
                                                            storage::Writer& file);

}  // namespace podring
