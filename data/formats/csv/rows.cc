#include "data/formats/csv/rows.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <fast_float/fast_float.h>

#include <algorithm>
#include <cmath>
#include <functional>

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

}  // namespace

std::optional<std::string> CheckWidth(const Fields& fields, const Layout& layout) {
  if (std::ssize(fields) == layout.columns) return std::nullopt;
  return absl::StrFormat(
      " has %s, but %s has %d; correct or remove the row", Counted(std::ssize(fields), "column"),
      layout.header.empty() ? "the dataset's first row" : "the header", layout.columns);
}

RowDecoder::RowDecoder(const Layout& layout, std::span<const Column> columns,
                       const Selection& selection)
    : layout_(layout), columns_(columns), selection_(selection) {
  const std::vector<int>& features = selection.front().columns;
  const auto is_list = [&](int column) { return !columns[column].dims.empty(); };
  if (selection.size() > 2 || selection.front().type != proto::Field::REALS ||
      std::ranges::any_of(features, is_list) ||
      std::ranges::adjacent_find(features, std::greater_equal()) != features.end()) {
    return;
  }
  first_column_ = features.front();
  if (selection.size() == 2) {
    const Selected& label = selection.back();
    if (label.columns.size() > 1 || label.type == proto::Field::INTEGERS ||
        is_list(label.columns[0]) || std::ranges::binary_search(features, label.columns[0])) {
      return;
    }
    label_column_ = label.columns[0];
    first_column_ = std::min(first_column_, label_column_);
  }
  const int64_t others = layout.columns - first_column_ - std::ssize(features);
  for (int column = first_column_; others == 1 && label_column_ < 0; ++column) {
    if (!std::ranges::binary_search(features, column)) label_column_ = column;
  }
  plain_ = others == (label_column_ < 0 ? 0 : 1);
}

std::optional<std::string> RowDecoder::Decode(std::string_view line, Batch& run) {
  ++run.size;
  if (plain_) {
    if (run.fields[0].dtype == DType::kUInt8 && DecodePlain<uint8_t>(line, run))
      return std::nullopt;
    run.fields[0].WidenTo(DType::kFloat32);
    if (DecodePlain<float>(line, run)) return std::nullopt;
  }
  Split(line, layout_.dialect.separator, layout_.columns, fields_);
  if (auto complaint = CheckWidth(fields_, layout_)) return complaint;
  for (size_t i = selection_.size(); i-- > 0;) {
    if (auto complaint = DecodeField(selection_[i], run.fields[i])) return complaint;
  }
  return std::nullopt;
}

template <typename Value>
bool RowDecoder::DecodePlain(std::string_view line, Batch& run) const {
  const char separator = layout_.dialect.separator;
  const bool comma = layout_.dialect.decimals == Dialect::Decimals::kComma;
  if (comma && separator == ',') return false;  // Its fractions are in quotes.
  const char mark = comma ? ',' : '.';
  const char* at = line.data();
  const char* const end = at + line.size();
  for (int column = 0; column < first_column_; ++column) {
    const std::string_view rest(at, end);
    const size_t length = rest.find(separator);
    if (length == rest.npos || separator == ' ' || rest.find('"') < length) return false;
    at += length + 1;
  }

  Values& features = run.fields.front();
  const size_t size_before = features.bytes.size();
  const int64_t count = std::ssize(selection_.front().columns);
  Value* out = features.Add<Value>(count);
  Value* const out_end = out + count;
  const bool has_label = label_column_ >= 0;
  Value* const label_at = has_label ? out + (label_column_ - first_column_) : out;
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
  const bool is_class = selection_.back().type == proto::Field::CLASS;
  if (!decode() || (is_class && !IsLabel(label)) || !std::isfinite(static_cast<float>(label))) {
    features.bytes.resize(size_before);
    return false;
  }
  if (selection_.size() == 1) return true;
  Values& labels = run.fields.back();
  labels.WidenTo(DType::kFloat32);
  if (is_class) labels.dtype = DType::kInt32;
  is_class ? void(*labels.Add<int32_t>(1) = label) : void(*labels.Add<float>(1) = label);
  return true;
}

std::optional<std::string> RowDecoder::DecodeField(const Selected& field, Values& into) {
  reals_.clear();
  integers_.clear();
  const bool exact = field.type == proto::Field::INTEGERS;
  for (const int column : field.columns) {
    const bool is_list = !columns_[column].dims.empty() && SplitList(fields_[column], items_);
    if (!is_list) items_.assign(1, fields_[column]);
    if (std::ssize(items_) != columns_[column].size() && !IsMissing(fields_[column])) {
      return absl::StrCat(Place(column), "it has ", Counted(std::ssize(items_), "value"),
                          " where the first row has ", columns_[column].size(),
                          "; give every row the same number");
    }
    for (const std::string_view item : items_) {
      // A double would round an id above 2^53.
      if (int64_t integer = 0; exact && absl::SimpleAtoi(item, &integer)) {
        integers_.push_back(integer);
        continue;
      }
      const std::optional<double> value =
          ParseNumber(item, is_list ? Dialect::Decimals::kPoint : layout_.dialect.decimals);
      const bool fits = value && std::isfinite(static_cast<float>(*value)) &&
                        (!exact || (std::trunc(*value) == *value && std::abs(*value) < 0x1p63)) &&
                        (field.type != proto::Field::CLASS || is_list || IsLabel(*value));
      if (!fits) return Complain(column, item, field.type);
      exact ? integers_.push_back(static_cast<int64_t>(*value)) : reals_.push_back(*value);
    }
  }
  const Cells cells = exact ? Cells::Of<int64_t>(integers_) : Cells::Of<double>(reals_);
  const std::optional<CellMisfit> misfit = AppendCells({&cells, 1}, 1, field.type, into);
  return misfit ? std::optional(" " + misfit->complaint) : std::nullopt;
}

std::string RowDecoder::Place(int column) const {
  const std::string& name = columns_[column].name;
  return absl::StrCat(", column ", column + 1,
                      name.empty() ? "" : absl::StrCat(" (", Quoted(name), ")"), ": ");
}

std::string RowDecoder::Complain(int column, std::string_view item, proto::Field::Type type) const {
  const std::string text = Quoted(item.substr(0, 60));
  const std::string place = Place(column);
  if (IsMissing(item)) {
    return absl::StrCat(place, "the value is missing", item.empty() ? "" : " (" + text + ")",
                        "; fill it in or remove the row");
  }
  if (type == proto::Field::CLASS) {
    return absl::StrCat(place, "the label ", text, " is not a whole number from 0 to ",
                        kMaxClasses - 1, "; number the classes from 0, or pass --label-column");
  }
  if (ParseNumber(item, layout_.dialect.decimals)) {
    return absl::StrCat(place, text,
                        type == proto::Field::INTEGERS
                            ? " is not a 64-bit integer, which the model takes there"
                            : " is not a finite 32-bit float",
                        "; correct it");
  }
  if (ParseNumber(item, Dialect::Decimals::kEither)) {
    return absl::StrCat(place, "the mark in ", text,
                        " could be for decimals or for thousands; write every number with a "
                        "decimal point and no grouping, and put commas between them");
  }
  return absl::StrCat(
      place, text,
      " is not a number; write it as one, or leave the column out with --ignore-columns");
}

}  // namespace podring::csv
