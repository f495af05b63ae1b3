#include "executor/engine/row_gradients.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace podring {

RowGradients::RowGradients(const Model& model, int64_t first) : tables_(model.tables()) {
  std::erase_if(tables_, [&](const Variable* table) { return table->range.begin < first; });
  lookups_.resize(tables_.size());
  for (int64_t rows = 0; const Variable* table : tables_) {
    shape_.tables.push_back({.first_row = std::exchange(rows, rows + table->dims[0]),
                             .rows = table->dims[0],
                             .dim = table->dims[1]});
  }
}

int RowGradients::IndexOf(const Variable& variable) const {
  const auto found = std::ranges::find(tables_, &variable);
  return found == tables_.end() ? -1 : static_cast<int>(found - tables_.begin());
}

void RowGradients::Allocate(int passes, Arena& arena) {
  if (tables_.empty()) return;
  int64_t floats = 1;
  for (size_t i = 0; i < tables_.size(); ++i) {
    const int64_t rows = std::min(passes * lookups_[i], tables_[i]->dims[0]);
    shape_.most_rows += rows;
    floats += rows * (kRowKeyFloats + tables_[i]->dims[1]);
  }
  shape_.most_floats = RoundUp(floats, kStateAlignment);
  index_.Allocate(shape_.most_rows, arena);
}

void RowGradients::Begin(float* list) {
  if (tables_.empty()) return;
  index_.Clear(shape_.most_rows);
  list_ = list;
  used_ = 0;
  *list_ = 0;
}

void RowGradients::Touch(int table, std::span<const int64_t> rows, int64_t skipped,
                         float** gradients) {
  const int64_t first = shape_.tables[table].first_row;
  const auto stride = static_cast<uint32_t>(kRowKeyFloats + tables_[table]->dims[1]);
  RowIndex index = index_;  // These two stay in registers.
  uint32_t used = used_;
  for (const int64_t row : rows) index.Prefetch(first + row);
  for (size_t i = 0; i < rows.size(); ++i) {
    gradients[i] = nullptr;
    if (rows[i] < 0 || rows[i] == skipped) continue;
    const uint32_t offset = index.Insert(first + rows[i], used + 1);
    used += offset == used + 1 ? stride : 0;
    gradients[i] = list_ + offset + kRowKeyFloats;
  }
  std::fill(list_ + 1 + used_, list_ + 1 + used, 0.0F);
  for (size_t i = 0; i < rows.size(); ++i) {
    if (gradients[i] != nullptr) SetKeyOfRow(gradients[i] - kRowKeyFloats, table, rows[i]);
  }
  *list_ = std::bit_cast<float>(used_ = used);
}

}  // namespace podring
