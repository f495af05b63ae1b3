#include "data/encodings/lists.h"

#include <absl/status/status_macros.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <utility>

#include "data/formats/label_names.h"

namespace podring {
namespace {

using proto::Encoding;

constexpr std::string_view kMask = ":mask";
constexpr std::string_view kLength = ":length";

Encoding Derived(const Encoding& list, std::string_view suffix, const ColumnFinder& table,
                 const proto::Schema& schema) {
  Encoding derived;
  derived.set_name(absl::StrCat(list.source().name(), suffix));
  derived.set_of_integers(true);
  derived.set_length(list.length());
  *derived.mutable_source() = list.source();
  // Later data may come padded, with a mask that says more than its lists' lengths do.
  for (const proto::Field& input : schema.inputs()) {
    if (input.columns_size() != 1 || input.columns(0) != derived.name() ||
        table.Named(input.name()).empty())
      continue;
    derived.clear_source();
    derived.mutable_source()->set_name(input.name());
    suffix == kMask ? derived.mutable_fill()->set_value(0) : derived.clear_length();
  }
  return derived;
}

}  // namespace

bool IsTokensName(std::string_view name) {
  return absl::EndsWithIgnoreCase(name, "input_ids") || IsNamed(name, {"tokens", "token_ids"});
}

bool IsPerTokenName(std::string_view name) {
  return IsTokensName(name) || absl::EndsWithIgnoreCase(name, "_mask") ||
         IsNamed(name, {"mask", "token_type_ids", "position_ids", "labels"});
}

void AddMasksAndLengths(const ColumnFinder& table, proto::Schema& schema) {
  for (int i = 0, stored = schema.encodings_size(); i < stored; ++i) {
    if (schema.encodings(i).length() == 0 || schema.encodings(i).has_fault()) continue;
    for (const std::string_view suffix : {kMask, kLength}) {
      Encoding derived = Derived(schema.encodings(i), suffix, table, schema);
      *schema.add_encodings() = std::move(derived);
    }
  }
}

bool IsMaskOrLength(const Encoding& encoding) {
  return !encoding.name().empty() && ListOf(encoding.name()) == encoding.source().name();
}

bool IsMask(const Encoding& encoding) { return encoding.name().ends_with(kMask); }

std::string_view ListOf(std::string_view column) {
  return absl::StripSuffix(column, column.ends_with(kMask) ? kMask : kLength);
}

absl::StatusOr<RawColumn> MaskOrLength(const Encoding& encoding, const RawBatch& batch,
                                       size_t column, const ColumnReader& reader) {
  const RawColumn lists = reader.Values(batch.columns[column]);
  const bool mask = IsMask(encoding);
  RawColumn result = {.type = RawColumn::Type::kInteger};
  for (int64_t row = 0; row < batch.size; ++row) {
    const int64_t items = lists.ValuesOf(row).size();
    ABSL_RETURN_IF_ERROR(CheckListLength(encoding, batch, reader, row, items));
    if (!mask) result.AddInteger(std::min<int64_t>(items, encoding.length()));
    for (int i = 0; mask && i < encoding.length(); ++i) result.AddInteger(i < items ? 1 : 0);
  }
  return result;
}

absl::Status CheckListLength(const Encoding& encoding, const RawBatch& batch,
                             const ColumnReader& reader, int64_t row, int64_t items) {
  const int length = encoding.length();
  if (items <= length || encoding.has_vocabulary() || encoding.has_hash()) return absl::OkStatus();
  // A text's first token may be what it is classified by, and only its tokenizer knows.
  const bool tokens = IsTokensName(encoding.source().name());
  if (!tokens && reader.rule().max_length() == length) return absl::OkStatus();
  return reader.Blame(
      batch, {}, row,
      absl::StrCat("it has ", items, " items, but the model takes at most ", length, "; ",
                   tokens ? "have the tokenizer truncate to that"
                          : absl::StrCat("shorten it, keep its last items with max_length: ",
                                         length, " in a --schema"),
                   ", or train with a larger max_length in a --schema"));
}

}  // namespace podring
