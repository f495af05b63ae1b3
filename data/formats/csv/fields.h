// The fields of a line, and the numbers in them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace podring::csv {

inline constexpr int64_t kMaxColumns = 1 << 22;

struct Dialect {
  enum class Decimals : uint8_t { kPoint, kComma, kEither };

  char separator = ',';  // A space stands for any run of spaces and tabs.
  Decimals decimals = Decimals::kPoint;
};

using Fields = std::vector<std::string_view>;

// Whether bytes are text. Exports of fixed width may leave a few zeros as padding.
bool IsText(std::string_view bytes);

std::string_view Trim(std::string_view field);

// Leaves out padding, quotes, and empty fields at the end that are beyond the first `columns`.
// Stops soon after kMaxColumns.
void Split(std::string_view line, char separator, size_t columns, Fields& fields);
Fields Split(std::string_view line, char separator);

// The items of a list such as "[1, 2]" or "[1 2]", in order, however deep. False if it is no list.
bool SplitList(std::string_view field, Fields& items);

// The number that is the whole field, which may not be finite. "true" is 1 and "false" is 0.
std::optional<double> ParseNumber(std::string_view field, Dialect::Decimals decimals);

// Whether it is one of the ways in which programs write that they have no value.
bool IsMissing(std::string_view field);

// `lines` are the first of a file.
Dialect GuessDialect(std::span<const std::string_view> lines);

}  // namespace podring::csv
