// What the text in a table's cell stands for.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/source.h"

namespace podring::csv {

bool IsMissingCategory(std::string_view cell);
// Or date. A spreadsheet's errors count too.
bool IsMissingNumber(std::string_view cell);

// As ParseNumber, but as people write them: "$1,200", "1 234,5", "12%" or "3 kg".
std::optional<double> ParseStyledNumber(std::string_view cell, const NumberStyle& style);

// The items of "[1, 2]" or "['a', 'b']", or else those between each `separator`, if there is one.
void SplitItems(std::string_view cell, std::string_view separator,
                std::vector<std::string_view>& items);

inline constexpr std::string_view kDayFirst = "%d/%m/%Y";
inline constexpr std::string_view kMonthFirst = "%m/%d/%Y";

// Reads the usual spellings of dates and times. It is quickest if they repeat.
class DateParser {
 public:
  // `format` is tried first, and says which comes first in a date such as 01/02/2024.
  explicit DateParser(std::string_view format);

  // In days from 1970. A time without a zone is taken for UTC.
  std::optional<double> Parse(std::string_view cell);

 private:
  bool has_format_;
  std::vector<std::string> formats_;
  size_t last_ = 0;
};

// The kind, list, dims, gaps and style of a column that begins with these cells.
Column GuessColumn(std::span<const std::string_view> cells);

}  // namespace podring::csv
