#include "data/formats/csv/rows.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <fast_float/fast_float.h>

#include <algorithm>
#include <cmath>

#include "common/text/counted.h"
#include "common/text/quoted.h"
#include "data/formats/record_parts.h"

namespace podring::csv {
namespace {

// Each Take reads a number at `at` and moves past it. What follows is for the caller to check.
bool Take(const char*& at, const char* /*end*/, char /*decimal_mark*/, uint8_t& value) {
  const auto digit = [&] { return static_cast<unsigned>(*at - '0'); };
  unsigned number = digit();
  if (number > 9) return false;
  ++at;
  if (digit() <= 9) {
    number = 10 * number + digit();
    ++at;
    if (digit() <= 9) {
      number = 10 * number + digit();
      ++at;
    }
  }
  value = number;
  return number <= 255;
}

bool Take(const char*& at, const char* end, char decimal_mark, double& value) {
  const fast_float::parse_options options(fast_float::chars_format::general, decimal_mark);
  const auto result = fast_float::from_chars_advanced(at, end, value, options);
  at = result.ptr;
  return result.ec == std::errc();
}

// By way of a double, as NumPy and pandas read it, so that text gives the same bits as their files.
bool Take(const char*& at, const char* end, char decimal_mark, float& value) {
  double wide = 0;
  if (!Take(at, end, decimal_mark, wide)) return false;
  value = static_cast<float>(wide);
  return std::isfinite(value);
}

bool IsFiniteFloat(std::optional<double> value) {
  return value && std::isfinite(static_cast<float>(*value));
}

}  // namespace

std::optional<std::string> RowDecoder::Decode(std::string_view line, Samples& run) {
  const bool plain = layout_.text_columns.empty() && layout_.labels.size() <= 1;
  if (plain && run.type == ValueType::kByte && DecodePlain<uint8_t>(line, run)) return std::nullopt;
  run.Widen();
  if (plain && DecodePlain<float>(line, run)) return std::nullopt;
  return DecodeFields(line, run);
}

template <typename Value>
bool RowDecoder::DecodePlain(std::string_view line, Samples& run) const {
  const char separator = layout_.dialect.separator;
  const bool comma = layout_.dialect.decimals == Dialect::Decimals::kComma;
  if (comma && separator == ',') return false;  // Its fractions are in quotes.
  const char mark = comma ? ',' : '.';
  const char* at = line.data();
  const char* const end = at + line.size();
  for (int column = 0; column < layout_.index_columns; ++column) {
    const std::string_view rest(at, end);
    const size_t length = rest.find(separator);
    if (length == rest.npos || separator == ' ' || rest.find('"') < length) return false;
    at += length + 1;
  }

  const size_t size_before = run.values.size();
  Value* out = AddValues<Value>(run, layout_.features());
  Value* const out_end = out + layout_.features();
  const bool has_label = !layout_.labels.empty();
  Value* const label_at = has_label ? out + (layout_.labels.front() - layout_.index_columns) : out;
  double label = 0;
  const auto decode = [&] {
    for (; out != label_at; ++out, ++at) {
      if (!Take(at, end, mark, *out) || *at != separator) return false;
    }
    if (!(has_label ? Take(at, end, mark, label) : Take(at, end, mark, *out++))) return false;
    for (; out != out_end; ++out) {
      if (*at++ != separator) return false;
      if (!Take(at, end, mark, *out)) return false;
    }
    return at == end || (*at == separator && at + 1 == end);
  };
  if (!decode() || !AddLabel(label, run)) {
    run.values.resize(size_before);
    return false;
  }
  if (layout_.label_kind != LabelKind::kClasses) run.labels.push_back(0);
  return true;
}

bool RowDecoder::AddLabel(std::optional<double> value, Samples& run) const {
  if (layout_.label_kind == LabelKind::kClasses) {
    if (!value || !IsLabel(*value)) return false;
    run.labels.push_back(static_cast<int32_t>(*value));
  } else if (layout_.label_kind == LabelKind::kNumbers) {
    if (!IsFiniteFloat(value)) return false;
    run.targets.push_back(static_cast<float>(*value));
  }
  return true;
}

std::optional<std::string> RowDecoder::DecodeFields(std::string_view line, Samples& run) {
  Split(line, layout_.dialect.separator, layout_.columns, fields_);
  if (std::ssize(fields_) != layout_.columns) {
    return absl::StrFormat(
        " has %s, but %s has %d; correct or remove the row", Counted(std::ssize(fields_), "column"),
        layout_.header.empty() ? "the dataset's first row" : "the header", layout_.columns);
  }
  for (const int column : layout_.labels) {
    const std::optional<double> value = ParseNumber(fields_[column], layout_.dialect.decimals);
    if (!AddLabel(value, run)) return Complain(column, value);
  }
  if (layout_.label_kind != LabelKind::kClasses) run.labels.push_back(0);
  float* out = AddValues<float>(run, layout_.features());
  for (int column = layout_.index_columns; column < layout_.columns; ++column) {
    if (layout_.HasLabelAt(column) || std::ranges::binary_search(layout_.text_columns, column))
      continue;
    const std::optional<double> value = ParseNumber(fields_[column], layout_.dialect.decimals);
    if (!IsFiniteFloat(value)) return Complain(column, value);
    *out++ = static_cast<float>(*value);
  }
  return std::nullopt;
}

std::string RowDecoder::Complain(int column, std::optional<double> value) const {
  const std::string_view field = fields_[column];
  const std::string text = Quoted(field.substr(0, 60));
  const std::string place = absl::StrCat(
      ", column ", column + 1,
      layout_.named ? absl::StrCat(" (", Quoted(layout_.Names()[column]), ")") : "", ": ");
  if (IsMissing(field)) {
    return absl::StrCat(place, "the value is missing", field.empty() ? "" : " (" + text + ")",
                        "; fill it in or remove the row");
  }
  if (layout_.label_kind == LabelKind::kClasses && layout_.HasLabelAt(column)) {
    return absl::StrCat(place, "the label ", text, " is not a whole number from 0 to ",
                        kMaxClasses - 1, "; number the classes from 0, or pass --label-column");
  }
  if (value) return absl::StrCat(place, text, " is not a finite 32-bit float; correct it");
  if (ParseNumber(field, Dialect::Decimals::kEither)) {
    return absl::StrCat(place, "the mark in ", text,
                        " could be for decimals or for thousands; write every number with a "
                        "decimal point and no grouping, and put commas between them");
  }
  return absl::StrCat(place, text, " is not a number; write it as one, or remove the column");
}

}  // namespace podring::csv
