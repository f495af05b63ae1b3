#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "executor/collective/row_index.h"
#include "executor/collective/row_list.h"
#include "executor/host/arena.h"
#include "models/graph/model.h"

namespace podring {

// Writes a replica's gradient of the large embedding tables: a list of the rows that it touches.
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
  const RowListShape& shape() const { return shape_; }

  void Begin(float* list);
  // Finds each row's gradient so far, to be added to. It is null for a negative row, and `skipped`.
  void Touch(int table, std::span<const int64_t> rows, int64_t skipped, float** gradients);

 private:
  std::vector<const Variable*> tables_;
  std::vector<int64_t> lookups_;
  RowListShape shape_;
  RowIndex index_;
  float* list_ = nullptr;
  uint32_t used_ = 0;
};

}  // namespace podring
