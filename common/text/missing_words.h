#pragma once

#include <array>
#include <string_view>

namespace podring {

// How programs write that a category is missing. "None" and "-" are often real answers.
inline constexpr auto kMissingCategories = std::to_array<std::string_view>(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?"});

}  // namespace podring
