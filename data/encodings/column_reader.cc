#include "data/encodings/column_reader.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <utf8_validity.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>
#include <vector>

#include "common/text/quoted.h"
#include "data/formats/csv/csv.h"

namespace podring {
namespace {

using Type = RawColumn::Type;

// A double would round an id above 2^53.
std::optional<int64_t> ExactInteger(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

std::optional<int64_t> AsInteger(double value) {
  return std::trunc(value) == value && std::abs(value) < 0x1p63
             ? std::optional(static_cast<int64_t>(value))
             : std::nullopt;
}

std::string Spelled(double value) {
  if (const auto whole = AsInteger(value)) return absl::StrCat(*whole);
  return TextOfValue({.type = Type::kReal, .reals = {value}, .missing = {0}}, 0);
}

}  // namespace

ColumnReader::ColumnReader(const Column& stored, proto::ColumnRule rule, std::string mention)
    : stored_(stored), rule_(std::move(rule)), mention_(std::move(mention)) {
  for (const proto::ColumnRule::Replacement& entry : rule_.map()) {
    map_[entry.from()] = entry.to();
    if (const auto number = csv::ParseStyledNumber(entry.from(), {});
        number && std::abs(*number) < 0x1p53 && stored.kind == Column::Kind::kNumber)
      map_.try_emplace(Spelled(*number), entry.to());
  }
  if (rule_.type() == proto::ColumnRule::DATE) dates_.emplace(rule_.date_format());
}

RawColumn ColumnReader::Values(const RawColumn& stored) const {
  const bool splits = !stored.has_lists() &&
                      (!rule_.separator().empty() ||
                       (stored.type == Type::kText && (stored_.list || !stored_.dims.empty())));
  if (map_.empty() && !splits) return stored;
  RawColumn values = {.offsets = splits ? std::vector<int64_t>{0} : stored.offsets};
  std::vector<std::string_view> items;
  for (int64_t i = 0; i < stored.size(); ++i) {
    const std::string cell = TextOfValue(stored, i);
    splits ? csv::SplitItems(cell, rule_.separator(), items) : items.assign(1, cell);
    for (const std::string_view item : items) {
      auto mapped = map_.find(item);
      // -999.0 is -999.
      if (mapped == map_.end() && !map_.empty() && stored_.kind == Column::Kind::kNumber) {
        if (const auto number = csv::ParseStyledNumber(item, stored_.style);
            number && std::abs(*number) < 0x1p53)
          mapped = map_.find(Spelled(*number));
      }
      values.AddText(mapped == map_.end() ? item : mapped->second);
    }
    if (splits) values.offsets.push_back(values.size());
  }
  return values;
}

absl::StatusOr<RawColumn> ColumnReader::Numbers(const RawBatch& batch, size_t column) {
  RawColumn values = Values(batch.columns[column]);
  if (values.type != Type::kText) {
    const auto overflows = [](double value) { return !std::isfinite(static_cast<float>(value)); };
    if (const auto found = std::ranges::find_if(values.reals, overflows);
        found != values.reals.end()) {
      return Blame(batch, values, found - values.reals.begin(),
                   absl::StrCat(*found, " is not a finite 32-bit float; correct it"));
    }
    if ((values.type == Type::kDays) == dates_.has_value() ||
        rule_.type() == proto::ColumnRule::AUTO || values.size() == 0)
      return values;
    return Blame(batch, values, 0,
                 dates_ ? "it holds numbers, not dates; write them as dates"
                        : "it holds dates, not numbers; write them as numbers");
  }
  RawColumn numbers = {.type = dates_ ? Type::kDays : Type::kInteger, .offsets = values.offsets};
  for (int64_t i = 0; i < values.size(); ++i) {
    const std::string_view cell = values.text(i);
    if (const auto integer = numbers.type == Type::kInteger ? ExactInteger(cell) : std::nullopt) {
      numbers.AddInteger(*integer);
    } else if (csv::IsMissingNumber(cell)) {
      numbers.AddMissing();
    } else {
      const std::optional<double> value =
          dates_ ? dates_->Parse(cell)
                 : csv::ParseStyledNumber(cell, values.has_lists() ? NumberStyle() : stored_.style);
      if (!value || !std::isfinite(static_cast<float>(*value)))
        return Blame(batch, values, i, Complain(cell));
      numbers.WidenToReals();
      numbers.AddReal(*value);
    }
  }
  return numbers;
}

absl::StatusOr<RawColumn> ColumnReader::Categories(const RawBatch& batch, size_t column,
                                                   bool of_numbers) const {
  RawColumn values = Values(batch.columns[column]);
  if (values.type == Type::kInteger) return values;
  RawColumn names = {.offsets = values.offsets};
  for (int64_t i = 0; i < values.size(); ++i) {
    if (values.type != Type::kText) {
      names.AddText(values.missing[i] != 0 || values.type == Type::kDays
                        ? TextOfValue(values, i)
                        : Spelled(values.reals[i]));
      continue;
    }
    const std::string_view cell = values.text(i);
    if (of_numbers ? csv::IsMissingNumber(cell) : !rule_.label() && csv::IsMissingCategory(cell)) {
      names.AddMissing();
    } else if (const auto integer = of_numbers ? ExactInteger(cell) : std::nullopt) {
      names.AddText(absl::AlphaNum(*integer).Piece());
    } else if (const auto real = of_numbers && !std::ranges::all_of(cell, absl::ascii_isdigit)
                                     ? csv::ParseStyledNumber(cell, stored_.style)
                                     : std::nullopt) {
      names.AddText(Spelled(*real));
    } else if (utf8_range::IsStructurallyValid(cell)) {
      names.AddText(cell);
    } else {
      return Blame(batch, values, i, "the text is not UTF-8; save the file as UTF-8");
    }
  }
  return names;
}

absl::Status ColumnReader::Blame(const RawBatch& batch, const RawColumn& values, int64_t index,
                                 std::string_view complaint) const {
  const int64_t row = values.has_lists() ? std::ranges::upper_bound(values.offsets, index) -
                                               values.offsets.begin() - 1
                                         : index;
  return batch.blame(row, absl::StrCat(", ", mention_, ": ", complaint));
}

std::string ColumnReader::Complain(std::string_view cell) const {
  using enum NumberStyle::Mark;
  const std::string text = Quoted(cell.substr(0, 60));
  if (dates_)
    return text +
           " is not a date like the others; correct it, or give the column a date_format in a "
           "--schema";
  if (const auto value = csv::ParseStyledNumber(cell, stored_.style))
    return text + " is not a finite 32-bit float; correct it";
  if (csv::ParseStyledNumber(cell, {.decimal_mark = kPoint}) ||
      csv::ParseStyledNumber(cell, {.decimal_mark = kComma})) {
    return absl::StrCat("the mark in ", text,
                        " could be for decimals or for thousands; write every number with a "
                        "decimal point and no grouping");
  }
  return text +
         " is not a number like the others; correct it, map it in a --schema, or pass the column "
         "to --categorical";
}

}  // namespace podring
