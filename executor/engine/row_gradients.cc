#include "executor/engine/row_gradients.h"

#include <absl/log/absl_check.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>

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

// At most a quarter of the slots is ever taken, so most searches end at the first.
int SlotBits(int64_t rows) { return std::bit_width(static_cast<uint64_t>(rows)) + 2; }

}  // namespace

int TableOfRow(const float* row) { return static_cast<int>(KeyAt(row) >> kRowBits); }

void RowIndex::Allocate(int64_t most_rows, Arena& arena) {
  slots_ = arena.Allocate<uint32_t>(int64_t{1} << SlotBits(most_rows));
}

void RowIndex::Clear(int64_t rows) {
  bits_ = SlotBits(rows);
  std::fill_n(slots_.begin(), int64_t{1} << bits_, 0);
}

uint32_t& RowIndex::Find(const float* messages, uint64_t key) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  for (uint64_t i = key * kGoldenRatio >> (64 - bits_);; i = (i + 1) % (uint64_t{1} << bits_)) {
    if (slots_[i] == 0 || KeyAt(messages + slots_[i]) == key) return slots_[i];
  }
}

RowGradients::RowGradients(const Model& model, int64_t first) : tables_(model.tables()) {
  std::erase_if(tables_, [&](const Variable* table) { return table->range.begin < first; });
  lookups_.resize(tables_.size());
}

int RowGradients::IndexOf(const Variable& variable) const {
  const auto found = std::ranges::find(tables_, &variable);
  return found == tables_.end() ? -1 : static_cast<int>(found - tables_.begin());
}

void RowGradients::Allocate(Arena& arena) {
  if (tables_.empty()) return;
  int64_t floats = 1;
  for (size_t i = 0; i < tables_.size(); ++i) {
    const int64_t rows = std::min(lookups_[i], tables_[i]->dims[0]);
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

float* RowGradients::Touch(int table, int64_t row) {
  const uint64_t key = static_cast<uint64_t>(table) << kRowBits | row;
  uint32_t& offset = index_.Find(message_, key);
  if (offset == 0) {
    const int64_t dim = tables_[table]->dims[1];
    offset = used_ + 1;
    std::memcpy(message_ + offset, &key, sizeof key);
    std::fill_n(message_ + offset + kRowKeyFloats, dim, 0.0F);
    used_ += kRowKeyFloats + dim;
    *message_ = std::bit_cast<float>(used_);
  }
  return message_ + offset + kRowKeyFloats;
}

RowSum::RowSum(const RowGradients& gradients, int replicas, Arena& arena)
    : gradients_(gradients),
      offsets_(arena.Allocate<uint32_t>(gradients.most_rows() * replicas)),
      sums_(replicas) {
  index_.Allocate(std::ssize(offsets_), arena);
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
    const uint64_t key = KeyAt(messages + offset);
    const uint64_t table = key >> kRowBits;
    ABSL_CHECK(count < room.size() && table < tables.size() &&
               std::cmp_less(key % (uint64_t{1} << kRowBits), tables[table]->dims[0]));
    room[count++] = offset;
    offset += kRowKeyFloats + tables[table]->dims[1];
  }
  ABSL_CHECK_EQ(offset, end);
  return room.first(count);
}

// The left list grows over the room between the two, and over what has been read of the right.
std::span<uint32_t> RowSum::Merge(float* messages, std::span<uint32_t> left,
                                  std::span<uint32_t> right) {
  index_.Clear(std::ssize(left));
  for (const uint32_t offset : left) index_.Find(messages, KeyAt(messages + offset)) = offset;
  uint32_t* end = left.data() + left.size();
  for (const uint32_t offset : right) {
    const float* row = messages + offset;
    const uint32_t twin = index_.Find(messages, KeyAt(row));
    if (twin == 0) {
      *end++ = offset;
      continue;
    }
    float* sum = messages + twin + kRowKeyFloats;
    std::transform(sum, sum + gradients_.tables()[TableOfRow(row)]->dims[1], row + kRowKeyFloats,
                   sum, std::plus());
  }
  return {left.data(), end};
}

}  // namespace podring
