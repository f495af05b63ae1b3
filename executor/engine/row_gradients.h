// The gradient of a large embedding table is a list of the rows that a batch touches.
//
// A replica writes one message for all such tables: the count of the floats that follow, as in a
// counted Segment, and then each distinct row as kernels::UpdateRowsArgs has it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "executor/engine/arena.h"
#include "models/graph/model.h"

namespace podring {

// Finds a row among those of some messages, by its number among the rows of all tables.
class RowIndex {
 public:
  // A slot holds a row's number and its offset, so that a search reads nothing else.
  static constexpr int kOffsetBits = 31;

  void Allocate(int64_t most_rows, Arena& arena);
  // Forgets all rows, and makes room for this many.
  void Clear(int64_t rows);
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

// Writes a replica's message.
class RowGradients {
 public:
  // For the model's tables from this place in its state on.
  RowGradients(const Model& model, int64_t first);

  std::span<const Variable* const> tables() const { return tables_; }
  // -1 for a variable whose gradient is dense.
  int IndexOf(const Variable& variable) const;

  // Every stage says how many ids a pass may look up in a table, and then memory is set aside.
  void Expect(int table, int64_t ids) { lookups_[table] += ids; }
  void Allocate(int passes, Arena& arena);
  int64_t most_rows() const { return most_rows_; }
  int64_t message_floats() const { return message_floats_; }  // 0 if there is no table.

  void Begin(float* message);
  // Finds each row's gradient so far, to be added to. It is null for a negative row, and `skipped`.
  void Touch(int table, std::span<const int64_t> rows, int64_t skipped, float** gradients);

  // As RowIndex has it, of a row's gradient in a message.
  uint64_t NumberOf(const float* row) const;

 private:
  std::vector<const Variable*> tables_;
  std::vector<int64_t> first_rows_;
  std::vector<int64_t> lookups_;
  int64_t most_rows_ = 0;
  int64_t message_floats_ = 0;
  RowIndex index_;
  float* message_ = nullptr;
  uint32_t used_ = 0;
};

// Adds up the messages of all replicas, by a binary tree over their numbers: 0 + 1 and 2 + 3, then
// those two, and so on. The order therefore does not depend on where the replicas run.
class RowSum {
 public:
  RowSum(const RowGradients& gradients, int replicas, Arena& arena);

  // The messages follow each other. Returns the offset of each distinct row, which now has the sum.
  std::span<const uint32_t> Add(float* messages);

 private:
  std::span<uint32_t> List(const float* messages, int replica);
  std::span<uint32_t> Merge(float* messages, std::span<uint32_t> left, std::span<uint32_t> right);

  const RowGradients& gradients_;
  RowIndex index_;
  std::span<uint32_t> offsets_;            // Room for each replica's, in turn.
  std::vector<std::span<uint32_t>> sums_;  // By the first replica of a subtree.
};

// The table that a row's gradient is of.
int TableOfRow(const float* row);

}  // namespace podring
