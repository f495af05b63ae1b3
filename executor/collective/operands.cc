#include "executor/collective/operands.h"

#include <absl/log/absl_check.h>

#include <algorithm>

#include "executor/collective/chunk_arithmetic.h"

namespace podring {

// Every value and every partial sum is rounded, whether or not it then crosses a link.
void DenseOperands::Begin() {
  for (int64_t replica = hosted_.begin; chunk_.bf16 && replica < hosted_.end; ++replica) {
    if (chunk_.source.value_or(replica) != replica) continue;
    RoundAllToBf16(slots_[replica - hosted_.begin], floats());
  }
}

void DenseOperands::Add(const float* operand, float* sum) const {
  AddFloats(sum, operand, floats(), sum);
  if (chunk_.bf16) RoundAllToBf16(sum, floats());
}

void DenseOperands::Compute(const Step& step) {
  if (step.action == Step::Action::kAdd) return Add(slots_[step.operand], slots_[step.slot]);
  std::copy_n(slots_[step.operand], floats(), slots_[step.slot]);
}

std::span<const float> DenseOperands::Outgoing(const Step& step) {
  if (!chunk_.bf16) return {slots_[step.slot], wire_floats()};
  PackBf16(slots_[step.slot], floats(), staged_);
  return {staged_, wire_floats()};
}

Operands::Received DenseOperands::Store(const Step& step, int64_t /*offset*/,
                                        std::span<const float> frame) {
  if (frame.size() != wire_floats() || step.slot == Step::kNoSlot) return Received::kMalformed;
  if (chunk_.bf16) {
    UnpackBf16(frame.data(), floats(), slots_[step.slot]);
  } else {
    std::ranges::copy(frame, slots_[step.slot]);
  }
  return Received::kAll;
}

bool DenseOperands::AddFrame(const Step& step, std::span<const float> frame) {
  if (frame.size() != wire_floats()) return false;
  if (chunk_.bf16) UnpackBf16(frame.data(), floats(), staged_);
  Add(chunk_.bf16 ? staged_ : frame.data(), slots_[step.slot]);
  return true;
}

void RowOperands::Begin() {
  for (int64_t replica = hosted_.begin; replica < hosted_.end; ++replica) {
    ABSL_CHECK(rows_.Take({replica, replica + 1}));
  }
}

void RowOperands::Compute(const Step& step) {
  rows_.Add(step.replicas.Part(0, 2), step.replicas.Part(1, 2));
}

Operands::Received RowOperands::Store(const Step& step, int64_t offset,
                                      std::span<const float> frame) {
  const std::span<float> list = rows_.Room(step.replicas);
  const int64_t end = offset + std::ssize(frame);
  const int64_t length = FloatsInList(offset == 0 ? frame.data() : list.data());
  if (length > std::ssize(list) || end > length) return Received::kMalformed;
  std::ranges::copy(frame, &list[offset]);
  if (end < length) return Received::kPart;
  return rows_.Take(step.replicas) ? Received::kAll : Received::kMalformed;
}

}  // namespace podring
