#include "executor/collective/row_sum.h"

#include <bit>
#include <cstring>
#include <utility>

#include "executor/collective/chunk_arithmetic.h"

namespace podring {

RowSum::RowSum(RowListShape shape, int replicas, Arena& arena)
    : shape_(std::move(shape)),
      lists_(arena.Allocate(shape_.most_floats * replicas)),
      offsets_(arena.Allocate<uint32_t>(shape_.most_rows * replicas)),
      sums_(replicas),
      packed_(replicas) {
  index_.Allocate(2 * std::ssize(offsets_), arena);
}

std::span<float> RowSum::Room(Range replicas) const {
  return lists_.subspan(replicas.begin * shape_.most_floats, replicas.size() * shape_.most_floats);
}

bool RowSum::Take(Range replicas) {
  const std::span list = Room(replicas);
  if (FloatsInList(list.data()) > std::ssize(list)) return false;
  const std::span room =
      offsets_.subspan(replicas.begin * shape_.most_rows, replicas.size() * shape_.most_rows);
  int64_t offset = list.data() - lists_.data() + 1;
  const int64_t end = offset - 1 + FloatsInList(list.data());
  size_t count = 0;
  while (offset + kRowKeyFloats <= end) {
    const uint64_t table = KeyOfRow(&lists_[offset]) >> kRowBits;
    if (table >= shape_.tables.size()) return false;
    const auto rows = static_cast<uint64_t>(shape_.tables[table].rows);
    const int64_t stride = shape_.FloatsIn(&lists_[offset]);
    const int64_t first = offset;
    // Within a run of one table, no row's place has to wait for the key before it.
    for (; offset + stride <= end && KeyOfRow(&lists_[offset]) - (table << kRowBits) < rows &&
           count < room.size();
         offset += stride) {
      room[count++] = offset;
    }
    if (offset == first) return false;
  }
  sums_[replicas.begin] = room.first(count);
  packed_[replicas.begin] = true;
  return offset == end;
}

// The left offsets grow over the room between the two, and over what has been read of the right.
void RowSum::Add(Range left, Range right) {
  constexpr size_t kAhead = 16;
  const std::span<uint32_t> sum = sums_[left.begin];
  const std::span<const uint32_t> operand = sums_[right.begin];
  float* lists = lists_.data();
  index_.Clear(2 * std::ssize(sum));
  const auto number_at = [&](std::span<const uint32_t> offsets, size_t i) {
    if (i + 2 * kAhead < offsets.size()) {
      __builtin_prefetch(lists + offsets[i + 2 * kAhead]);
      index_.Prefetch(shape_.NumberOf(lists + offsets[i + kAhead]));
    }
    return shape_.NumberOf(lists + offsets[i]);
  };
  for (size_t i = 0; i < sum.size(); ++i) index_.Insert(number_at(sum, i), sum[i]);
  uint32_t* end = sum.data() + sum.size();
  for (size_t i = 0; i < operand.size(); ++i) {
    const uint32_t offset = operand[i];
    const uint32_t twin = index_.OffsetOf(number_at(operand, i));
    if (twin == 0) {
      *end++ = offset;
      continue;
    }
    float* values = lists + twin + kRowKeyFloats;
    AddFloats(values, lists + offset + kRowKeyFloats,
              shape_.FloatsIn(lists + offset) - kRowKeyFloats, values);
  }
  sums_[left.begin] = {sum.data(), end};
  packed_[left.begin] = false;
}

std::span<const float> RowSum::Pack(Range replicas) {
  const std::span list = Room(replicas);
  if (!packed_[replicas.begin]) {
    float* end = list.data() + 1;
    for (uint32_t& offset : sums_[replicas.begin]) {
      const float* row = &lists_[std::exchange(offset, end - lists_.data())];
      const int64_t floats = shape_.FloatsIn(row);
      if (row != end) std::memmove(end, row, floats * sizeof(float));
      end += floats;
    }
    list.front() = std::bit_cast<float>(static_cast<uint32_t>(end - list.data() - 1));
    packed_[replicas.begin] = true;
  }
  return list.first(FloatsInList(list.data()));
}

}  // namespace podring
