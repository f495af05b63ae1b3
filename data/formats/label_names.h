// Which of a file's columns are named as its label, its features or its index.
#pragma once

#include <absl/strings/match.h>

#include <algorithm>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

namespace podring {

// Whether the name, or its end as in "image/height", is one of the words in any letter case.
inline bool IsNamed(std::string_view name, std::initializer_list<std::string_view> words) {
  name.remove_prefix(name.rfind('/') + 1);
  return std::ranges::any_of(
      words, [&](std::string_view word) { return absl::EqualsIgnoreCase(name, word); });
}

// The positions of the names that are "label" or, if there is none, of its usual synonyms. Unless
// there is exactly one, the user has to choose.
inline std::vector<int> FindLabelNames(std::span<const std::string_view> names) {
  std::vector<int> labels;
  std::vector<int> synonyms;
  for (int i = 0; i < std::ssize(names); ++i) {
    if (IsNamed(names[i], {"label"})) labels.push_back(i);
    if (!absl::StrContains(names[i], '/') &&
        IsNamed(names[i], {"labels", "target", "class", "y", "category", "class_id", "digit"})) {
      synonyms.push_back(i);
    }
  }
  return labels.empty() ? synonyms : labels;
}

// Whether a column of this name is likely to hold whole samples.
inline bool IsFeaturesName(std::string_view name) {
  return IsNamed(name,
                 {"encoded", "features", "image", "image_raw", "img", "img_raw", "pixels", "x"});
}

// Whether it is how pandas writes its index in a header, or reads that back.
inline bool IsIndexName(std::string_view name) {
  return name.empty() || name.starts_with("Unnamed: ");
}

}  // namespace podring
