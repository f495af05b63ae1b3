// Between arrays of floats and the cords that states are.
#pragma once

#include <absl/strings/cord.h>

#include <span>
#include <string_view>
#include <vector>

#include "common/os/spool.h"

namespace podring {

inline absl::Cord CordOf(std::span<const float> floats) {
  return absl::Cord(
      std::string_view(reinterpret_cast<const char*>(floats.data()), floats.size_bytes()));
}

inline std::vector<float> FloatsOf(const absl::Cord& bytes) {
  std::vector<float> floats(bytes.size() / sizeof(float));
  CopyBytes(bytes, floats.data());
  return floats;
}

}  // namespace podring
