// podring's own format, which needs no decoding and can be read in blocks.
//
// A file is a header and then records of one size. Numbers are little-endian. In version 1:
//
//   header   0  8 bytes  kPackedMagic
//            8  u32      version; every later one keeps these first 12 bytes
//           12  u32      type of the values: 0 for u8, 1 for finite f32
//           16  u32 x 3  channels, height, width
//           28  u32      classes in the whole dataset
//           32  u64      records in this file
//           40  u32      CRC-32C of the 40 bytes above
//
//   record      u32      label
//               ...      values, as [channel][y][x]
//               u32      CRC-32C of the label and values, XOR the header's CRC, XOR the low 32 bits
//                        of the record's position in this file, from 0
//
// That is how one tensor and a class are still written. Version 2 is for named columns. In its
// header, the word at 12 is the length of a table that follows the header, the word at 16 is that
// table's CRC-32C, and those from 20 to 28 are 0. The table is a list of proto::Value in a
// proto::Graph's `inputs`: each column's name, dtype and dims. A record has their values in turn,
// and then its CRC as above.
//
// The parts of a dataset differ only in their counts, which follow from their sizes. A record thus
// vouches for its header and its place as well, and any range of a part is verified by one read.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string_view>
#include <vector>

#include "data/formats/part_writer.h"
#include "data/formats/source.h"
#include "storage/storage.h"

namespace podring {

// What every file starts with.
inline constexpr std::string_view kPackedMagic = "PODRING\x1a";

absl::StatusOr<std::unique_ptr<Source>> OpenPacked(std::vector<storage::Entry> parts);

absl::StatusOr<std::unique_ptr<PartWriter>> NewPackedWriter(const PartSpec& spec,
                                                            storage::Writer& file);

}  // namespace podring
