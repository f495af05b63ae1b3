#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

namespace podring {

inline bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

}  // namespace podring
