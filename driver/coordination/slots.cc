#include "driver/coordination/slots.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace podring {
namespace {

// All of a slot's attempts together outlast a terminating pod, which still counts against a quota.
absl::Duration BackOff(int losses) {
  if (losses < 3) return absl::ZeroDuration();
  return std::min(absl::Milliseconds(10) * std::exp2(losses), absl::Seconds(5));
}

}  // namespace

int Slots::usable() const {
  return size() - static_cast<int>(std::ranges::count_if(slots_, &Slot::given_up));
}

std::optional<int> Slots::Of(int executor) const {
  const auto found = slot_of_.find(executor);
  return found == slot_of_.end() ? std::nullopt : std::optional(found->second);
}

void Slots::Resize(int count, absl::FunctionRef<int(int executor)> worth) {
  std::erase_if(slots_, [](const Slot& slot) { return slot.given_up(); });
  std::ranges::stable_sort(slots_, std::greater(), [&](const Slot& slot) {
    return slot.executor ? worth(*slot.executor) : std::numeric_limits<int>::min();
  });
  slots_.resize(count);
  slot_of_.clear();
  for (int slot = 0; slot < count; ++slot) {
    if (slots_[slot].executor) slot_of_[*slots_[slot].executor] = slot;
  }
}

absl::Time Slots::NextRefill() const {
  absl::Time next = absl::InfiniteFuture();
  for (const Slot& slot : slots_) {
    if (slot.open()) next = std::min(next, slot.refill);
  }
  return next;
}

bool Slots::Fill(int executor, absl::Time now) {
  const auto due = std::ranges::find_if(
      slots_, [&](const Slot& slot) { return slot.open() && slot.refill <= now; });
  if (due == slots_.end()) return false;
  due->executor = executor;
  slot_of_[executor] = static_cast<int>(due - slots_.begin());
  return true;
}

std::optional<int> Slots::Vacate(int executor, bool crashed, absl::Time now) {
  Slot& slot = slots_[*Of(executor)];
  slot.executor.reset();
  slot_of_.erase(executor);
  slot.crashes += crashed ? 1 : 0;
  slot.refill = now + BackOff(++slot.losses);
  return slot.given_up() ? std::optional(slot.losses) : std::nullopt;
}

void Slots::Credit(int executor) {
  if (const std::optional<int> slot = Of(executor)) slots_[*slot] = {.executor = executor};
}

}  // namespace podring
