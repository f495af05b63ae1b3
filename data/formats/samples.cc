#include "data/formats/samples.h"

#include <algorithm>
#include <utility>

namespace podring {
namespace {

bool IsByte(float value) {
  return value >= 0 && value <= 255 && value == static_cast<float>(static_cast<int>(value));
}

}  // namespace

void Samples::Narrow() {
  if (type == ValueType::kByte || !std::ranges::all_of(floats(), IsByte)) return;
  const std::span<const float> wide = floats();
  values = std::vector<uint8_t>(wide.begin(), wide.end());
  type = ValueType::kByte;
}

void Samples::Widen() {
  if (type == ValueType::kFloat) return;
  const std::vector<uint8_t> bytes =
      std::exchange(values, std::vector<uint8_t>(values.size() * sizeof(float)));
  type = ValueType::kFloat;
  std::ranges::copy(bytes, floats().begin());
}

}  // namespace podring
