#include "data/tables/typed_columns.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "data/encodings/column_reader.h"
#include "data/formats/columns.h"
#include "data/formats/csv/csv.h"

namespace podring {
namespace {

// Whether a number would lose the first or the last digits of some cell.
bool HasCodes(const RawColumn& column) {
  for (int64_t i = 0; column.type == RawColumn::Type::kText && i < column.size(); ++i) {
    const std::string_view cell = column.text(i);
    int64_t number = 0;
    if (cell.size() > 1 && std::ranges::all_of(cell, absl::ascii_isdigit) &&
        ((cell.size() > 2 && cell[0] == '0') || !absl::SimpleAtoi(cell, &number)))
      return true;
  }
  return false;
}

RawColumn Converted(RawColumn column, RawColumn::Type type) {
  if (type != RawColumn::Type::kText) {
    if (type != RawColumn::Type::kInteger) column.WidenToReals();
    column.type = type;
  }
  if (column.type == type) return column;
  RawColumn text = {.name = column.name, .offsets = column.offsets};
  for (int64_t i = 0; i < column.size(); ++i) text.AddText(TextOfValue(column, i));
  return text;
}

}  // namespace

absl::StatusOr<TypedColumns> TypedColumns::Create(const Source& source,
                                                  const Description& description,
                                                  std::vector<int> places, bool parses) {
  const ColumnFinder finder(description);
  for (const int place : places) {
    if (finder[place].kind != Column::Kind::kOther && finder[place].image_bits == 0) continue;
    return finder.Fault(absl::StrCat(finder.Mention(place),
                                     " holds neither numbers, text nor dates; leave it out"));
  }
  return TypedColumns(source, description, std::move(places), parses);
}

absl::Status TypedColumns::Parse(int64_t piece, const RawBatch* types, RawSink sink) const {
  const ColumnFinder finder(*description_);
  std::vector<int> distinct = places_;
  std::ranges::sort(distinct);
  distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
  return source_->ScanRaw(piece, distinct, [&](RawBatch raw) {
    // A column that turns out to be more than numbers is text.
    raw.blame = [](int64_t, std::string_view) { return absl::CancelledError(); };
    RawBatch batch = {.size = raw.size};
    for (const int place : places_) {
      const size_t slot = std::ranges::lower_bound(distinct, place) - distinct.begin();
      ColumnReader reader(finder[place], {}, "");
      absl::StatusOr<RawColumn> numbers = absl::CancelledError();
      const bool is_text = types != nullptr &&
                           types->columns.at(batch.columns.size()).type == RawColumn::Type::kText;
      if (parses_ && !is_text && finder[place].kind == Column::Kind::kNumber &&
          !HasCodes(raw.columns[slot]))
        numbers = reader.Numbers(raw, slot);
      batch.columns.push_back(numbers.ok() ? *std::move(numbers)
                              : parses_    ? reader.Values(raw.columns[slot])
                                           : raw.columns[slot]);
      batch.columns.back().name = finder.NameOf(place);
    }
    return sink(std::move(batch));
  });
}

absl::StatusOr<int64_t> TypedColumns::Survey(int64_t piece) {
  int64_t rows = 0;
  ABSL_RETURN_IF_ERROR(Parse(piece, /*types=*/nullptr, [&](const RawBatch& batch) {
    const std::scoped_lock lock(*mutex_);
    WidenTypes(batch, types_);
    rows += batch.size;
    return absl::OkStatus();
  }));
  return rows;
}

absl::Status TypedColumns::Scan(int64_t piece, RawSink sink) const {
  return Parse(piece, &types_, [&](RawBatch batch) {
    for (size_t i = 0; i < batch.columns.size(); ++i)
      batch.columns[i] = Converted(std::move(batch.columns[i]), types_.columns.at(i).type);
    return sink(std::move(batch));
  });
}

void WidenTypes(const RawBatch& more, RawBatch& types) {
  using enum RawColumn::Type;
  for (size_t i = 0; i < more.columns.size(); ++i) {
    if (i == types.columns.size()) types.columns.push_back(more.columns[i].Like());
    RawColumn::Type& type = types.columns[i].type;
    const RawColumn::Type other = more.columns[i].type;
    if (type != other)
      type = type == kText || other == kText || type == kDays || other == kDays ? kText : kReal;
  }
}

}  // namespace podring
