// The gradients of large embedding tables travel as one list of the rows that were touched: a count
// of the floats that follow, in the bits of a float, and then each distinct row with its key.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <vector>

#include "common/row_key.h"

namespace podring {

inline int64_t FloatsInList(const float* list) {
  return int64_t{1} + std::bit_cast<uint32_t>(*list);
}

inline uint64_t KeyOfRow(const float* row) {
  uint64_t key = 0;
  std::memcpy(&key, row, sizeof key);
  return key;
}

inline void SetKeyOfRow(float* row, int table, int64_t id) {
  const uint64_t key = static_cast<uint64_t>(table) << kRowBits | id;
  std::memcpy(row, &key, sizeof key);
}

inline int TableOfRow(const float* row) { return static_cast<int>(KeyOfRow(row) >> kRowBits); }

// The tables, and the most that one replica's list may hold.
struct RowListShape {
  struct Table {
    int64_t first_row = 0;  // Among the rows of all tables.
    int64_t rows = 0;
    int64_t dim = 0;
  };

  // Among the rows of all tables.
  uint64_t NumberOf(const float* row) const {
    return tables[TableOfRow(row)].first_row + KeyOfRow(row) % (uint64_t{1} << kRowBits);
  }
  // With its key.
  int64_t FloatsIn(const float* row) const { return kRowKeyFloats + tables[TableOfRow(row)].dim; }

  std::vector<Table> tables;
  int64_t most_rows = 0;
  int64_t most_floats = 0;  // 0 if there is no table.
};

}  // namespace podring
