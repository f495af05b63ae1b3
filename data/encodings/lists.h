// Lists whose lengths differ from row to row, which are padded at the end to one length.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string_view>

#include "data/encodings/column_reader.h"
#include "data/formats/columns.h"
#include "proto/schema.pb.h"

namespace podring {

// Pads a label that is a list. PyTorch's losses and Hugging Face's models leave it out.
inline constexpr int kIgnoredLabel = -100;

// Whether a column is named as a tokenizer's ids are: input_ids.
bool IsTokensName(std::string_view name);
// Or as what comes with them, one for each token: attention_mask, token_type_ids.
bool IsPerTokenName(std::string_view name);

// Whether it pads a list of numbers, as opposed to one of categories.
inline bool PadsNumbers(const proto::Encoding& encoding) {
  return encoding.length() > 0 && encoding.has_fill();
}

// Each padded list C has two derived columns: "C:mask", which is 1 for an item and 0 for padding,
// and "C:length". A stored schema names them in its fields, and has no encodings for them.
// If the table has a column of such a field's own name, that takes the derived one's place.
void AddMasksAndLengths(const ColumnFinder& table, proto::Schema& schema);
bool IsMaskOrLength(const proto::Encoding& encoding);
bool IsMask(const proto::Encoding& encoding);  // Of those two.
// "C" for each of "C", "C:mask" and "C:length".
std::string_view ListOf(std::string_view column);

// For an encoding of which IsMaskOrLength holds.
absl::StatusOr<RawColumn> MaskOrLength(const proto::Encoding& encoding, const RawBatch& batch,
                                       size_t column, const ColumnReader& reader);

// An error unless a row's list of so many items fits, or may lose its first items.
absl::Status CheckListLength(const proto::Encoding& encoding, const RawBatch& batch,
                             const ColumnReader& reader, int64_t row, int64_t items);

}  // namespace podring
