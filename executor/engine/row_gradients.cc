#include "executor/engine/row_gradients.h"

#include <absl/log/absl_check.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/for_each_isa.h"
#include "executor/engine/kernels/kernels.h"

namespace podring {
namespace {

using kernels::kRowBits;
using kernels::kRowKeyFloats;

uint64_t KeyAt(const float* row) {
  uint64_t key = 0;
  std::memcpy(&key, row, sizeof key);
  return key;
}

// At most half of the slots are ever taken, and far fewer where ids repeat.
int SlotBits(int64_t rows) {
  return std::bit_width(static_cast<uint64_t>(std::max<int64_t>(rows - 1, 1))) + 1;
}

PODRING_FOR_EACH_ISA void AddRow(const float* row, int64_t dim, float* sum) {
#pragma omp simd
  for (int64_t i = 0; i < dim; ++i) sum[i] += row[i];
}

}  // namespace

int TableOfRow(const float* row) { return static_cast<int>(KeyAt(row) >> kRowBits); }

void RowIndex::Allocate(int64_t most_rows, Arena& arena) {
  slots_ = arena.Allocate<uint64_t>(int64_t{1} << SlotBits(most_rows));
}

void RowIndex::Clear(int64_t rows) {
  bits_ = SlotBits(rows);
  std::fill_n(slots_.begin(), int64_t{1} << bits_, 0);
}

RowGradients::RowGradients(const Model& model, int64_t first) : tables_(model.tables()) {
  std::erase_if(tables_, [&](const Variable* table) { return table->range.begin < first; });
  lookups_.resize(tables_.size());
  for (int64_t rows = 0; const Variable* table : tables_)
    first_rows_.push_back(std::exchange(rows, rows + table->dims[0]));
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
    most_rows_ += rows;
    floats += rows * (kRowKeyFloats + tables_[i]->dims[1]);
  }
  message_floats_ = RoundUp(floats, kStateAlignment);
  index_.Allocate(most_rows_, arena);
}

void RowGradients::Begin(float* message) {
  if (tables_.empty()) return;
  index_.Clear(most_rows_);
  message_ = message;
  used_ = 0;
  *message_ = 0;
}

void RowGradients::Touch(int table, std::span<const int64_t> rows, int64_t skipped,
                         float** gradients) {
  const int64_t first = first_rows_[table];
  const auto stride = static_cast<uint32_t>(kRowKeyFloats + tables_[table]->dims[1]);
  RowIndex index = index_;  // These two stay in registers.
  uint32_t used = used_;
  for (const int64_t row : rows) index.Prefetch(first + row);
  for (size_t i = 0; i < rows.size(); ++i) {
    gradients[i] = nullptr;
    if (rows[i] < 0 || rows[i] == skipped) continue;
    const uint32_t offset = index.Insert(first + rows[i], used + 1);
    used += offset == used + 1 ? stride : 0;
    gradients[i] = message_ + offset + kRowKeyFloats;
  }
  std::fill(message_ + 1 + used_, message_ + 1 + used, 0.0F);
  for (size_t i = 0; i < rows.size(); ++i) {
    const uint64_t key = static_cast<uint64_t>(table) << kRowBits | rows[i];
    if (gradients[i] != nullptr) std::memcpy(gradients[i] - kRowKeyFloats, &key, sizeof key);
  }
  *message_ = std::bit_cast<float>(used_ = used);
}

uint64_t RowGradients::NumberOf(const float* row) const {
  return first_rows_[TableOfRow(row)] + KeyAt(row) % (uint64_t{1} << kRowBits);
}

RowSum::RowSum(const RowGradients& gradients, int replicas, Arena& arena)
    : gradients_(gradients),
      offsets_(arena.Allocate<uint32_t>(gradients.most_rows() * replicas)),
      sums_(replicas) {
  index_.Allocate(2 * std::ssize(offsets_), arena);
}

std::span<const uint32_t> RowSum::Add(float* messages) {
  if (gradients_.tables().empty()) return {};
  const auto replicas = static_cast<int>(sums_.size());
  for (int replica = 0; replica < replicas; ++replica) sums_[replica] = List(messages, replica);
  for (int width = 1; width < replicas; width *= 2) {
    for (int first = 0; first + width < replicas; first += 2 * width) {
      sums_[first] = Merge(messages, sums_[first], sums_[first + width]);
    }
  }
  return sums_.front();
}

// The message may have come over the network, so its keys are checked.
std::span<uint32_t> RowSum::List(const float* messages, int replica) {
  const std::span room = offsets_.subspan(replica * gradients_.most_rows(), gradients_.most_rows());
  const auto tables = gradients_.tables();
  int64_t offset = replica * gradients_.message_floats() + 1;
  const int64_t end = offset + std::bit_cast<uint32_t>(messages[offset - 1]);
  size_t count = 0;
  while (offset < end) {
    const uint64_t table = KeyAt(messages + offset) >> kRowBits;
    ABSL_CHECK_LT(table, tables.size());
    const auto rows = static_cast<uint64_t>(tables[table]->dims[0]);
    const int64_t stride = kRowKeyFloats + tables[table]->dims[1];
    const int64_t first = offset;
    // Within a run of one table, no row's place has to wait for the key before it.
    for (; offset < end && KeyAt(messages + offset) - (table << kRowBits) < rows &&
           count < room.size();
         offset += stride) {
      room[count++] = offset;
    }
    ABSL_CHECK_GT(offset, first);
  }
  ABSL_CHECK_EQ(offset, end);
  return room.first(count);
}

// The left list grows over the room between the two, and over what has been read of the right.
std::span<uint32_t> RowSum::Merge(float* messages, std::span<uint32_t> left,
                                  std::span<uint32_t> right) {
  constexpr size_t kAhead = 16;
  index_.Clear(2 * std::ssize(left));
  const auto number_at = [&](std::span<const uint32_t> offsets, size_t i) {
    if (i + 2 * kAhead < offsets.size()) {
      __builtin_prefetch(messages + offsets[i + 2 * kAhead]);
      index_.Prefetch(gradients_.NumberOf(messages + offsets[i + kAhead]));
    }
    return gradients_.NumberOf(messages + offsets[i]);
  };
  for (size_t i = 0; i < left.size(); ++i) index_.Insert(number_at(left, i), left[i]);
  uint32_t* end = left.data() + left.size();
  for (size_t i = 0; i < right.size(); ++i) {
    const uint32_t offset = right[i];
    const float* row = messages + offset;
    const uint32_t twin = index_.OffsetOf(number_at(right, i));
    if (twin == 0) {
      *end++ = offset;
      continue;
    }
    AddRow(row + kRowKeyFloats, gradients_.tables()[TableOfRow(row)]->dims[1],
           messages + twin + kRowKeyFloats);
  }
  return {left.data(), end};
}

}  // namespace podring
