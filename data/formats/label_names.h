// Which of a file's columns or features are named as its label or its index.
#pragma once

#include <absl/strings/match.h>

#include <algorithm>
#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "data/formats/source.h"

namespace podring {

// The positions of the names that are "label" or "*/label" in any case or, if there is none, of
// its usual synonyms. Unless there is exactly one, the user has to choose.
inline std::vector<int> FindLabelNames(std::span<const std::string_view> names) {
  constexpr std::array<std::string_view, 7> kSynonyms = {"labels",   "target",   "class", "y",
                                                         "category", "class_id", "digit"};
  std::vector<int> labels;
  std::vector<int> synonyms;
  for (int i = 0; i < std::ssize(names); ++i) {
    const auto is = [&](std::string_view word) { return absl::EqualsIgnoreCase(names[i], word); };
    if (is("label") || absl::EndsWithIgnoreCase(names[i], "/label")) labels.push_back(i);
    if (std::ranges::any_of(kSynonyms, is)) synonyms.push_back(i);
  }
  return labels.empty() ? synonyms : labels;
}

// Whether one of these names has to be the label's.
inline bool ExpectsLabel(std::span<const std::string_view> names, const ReadOptions& options) {
  if (options.labels != LabelKind::kSkipped) return options.labelled();
  return !options.label_column.empty() || !FindLabelNames(names).empty();
}

// Whether a table's first column of this name only numbers its rows.
inline bool IsIndexName(std::string_view name) {
  return name.empty() || name.starts_with("Unnamed: ") || absl::EqualsIgnoreCase(name, "index") ||
         absl::EqualsIgnoreCase(name, "id");
}

}  // namespace podring
