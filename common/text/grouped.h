#pragma once

#include <cstdint>
#include <string>

namespace podring {

// Such as "1,234,567".
inline std::string Grouped(uint64_t count) {
  std::string text = std::to_string(count);
  for (size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

}  // namespace podring
