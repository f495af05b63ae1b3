// For messages that suggest the word that was meant.
#pragma once

#include <absl/strings/ascii.h>

#include <algorithm>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

namespace podring {

// The letters to insert, remove or replace to get from one word to the other. Case is free.
inline int EditDistance(std::string_view from, std::string_view to) {
  std::vector<int> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    int diagonal = row[0]++;
    for (size_t i = 1; i <= to.size(); ++i) {
      const bool differs = absl::ascii_tolower(letter) != absl::ascii_tolower(to[i - 1]);
      const int best = std::min({row[i] + 1, row[i - 1] + 1, diagonal + (differs ? 1 : 0)});
      diagonal = std::exchange(row[i], best);
    }
  }
  return row.back();
}

// `known` must not be empty.
template <typename Words>
const auto& NearestWord(std::string_view word, const Words& known) {
  return *std::ranges::min_element(
      known, {}, [word](std::string_view other) { return EditDistance(word, other); });
}

inline bool IsSlipFor(std::string_view word, std::string_view known) {
  return EditDistance(word, known) <= (known.size() > 4 ? 2 : 1);
}

}  // namespace podring
