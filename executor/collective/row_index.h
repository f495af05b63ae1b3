#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>

#include "executor/host/arena.h"

namespace podring {

// Finds a row among those of some lists, by its number among the rows of all tables.
class RowIndex {
 public:
  // A slot holds a row's number and its offset, so that a search reads nothing else.
  static constexpr int kOffsetBits = 31;

  void Allocate(int64_t most_rows, Arena& arena) {
    slots_ = arena.Allocate<uint64_t>(int64_t{1} << SlotBits(most_rows));
  }
  // Forgets all rows, and makes room for this many.
  void Clear(int64_t rows) {
    bits_ = SlotBits(rows);
    std::fill_n(slots_.begin(), int64_t{1} << bits_, 0);
  }
  void Prefetch(uint64_t row) const { __builtin_prefetch(&slots_[Home(row)]); }

  // The row's offset. A new row gets `offset`, which is not 0.
  uint32_t Insert(uint64_t row, uint32_t offset) {
    uint64_t& slot = Find(row);
    slot = slot == 0 ? row << kOffsetBits | offset : slot;
    return slot % (1U << kOffsetBits);
  }
  // 0 if there is no such row.
  uint32_t OffsetOf(uint64_t row) { return Find(row) % (1U << kOffsetBits); }

 private:
  // At most half of the slots are ever taken, and far fewer where ids repeat.
  static int SlotBits(int64_t rows) {
    return std::bit_width(static_cast<uint64_t>(std::max<int64_t>(rows - 1, 1))) + 1;
  }

  uint64_t Home(uint64_t row) const { return row * 0x9e3779b97f4a7c15 >> (64 - bits_); }
  uint64_t& Find(uint64_t row) {
    uint64_t i = Home(row);
    // One test, since whether a row is new cannot be foreseen.
    while (std::min(slots_[i], slots_[i] >> kOffsetBits ^ row) != 0)
      i = (i + 1) % (uint64_t{1} << bits_);
    return slots_[i];
  }

  std::span<uint64_t> slots_;
  int bits_ = 0;  // Of the number of slots in use.
};

}  // namespace podring
