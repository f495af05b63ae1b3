// A .npz file is a zip archive of .npy files.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <vector>

#include "data/formats/array/file.h"
#include "storage/storage.h"

namespace podring {

// An empty array of this name says that the images are [sample][channel][y][x].
inline constexpr std::string_view kNpzChannelsFirst = "podring_nchw";

struct NamedArray {
  std::string name;  // As np.load has it.
  ArrayBytes bytes;  // Reading them to the end checks their CRC.
};

absl::StatusOr<std::vector<NamedArray>> ListNpz(const storage::Entry& file);

}  // namespace podring
