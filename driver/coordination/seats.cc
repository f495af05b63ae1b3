#include "driver/coordination/seats.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace podring {
namespace {

// All of a seat's attempts together outlast a terminating pod, which still counts against a quota.
absl::Duration BackOff(int losses) {
  if (losses < 3) return absl::ZeroDuration();
  return std::min(absl::Milliseconds(10) * std::exp2(losses), absl::Seconds(5));
}

}  // namespace

int Seats::usable() const {
  return size() - static_cast<int>(std::ranges::count_if(seats_, &Seat::given_up));
}

std::optional<int> Seats::Of(int executor) const {
  const auto found = seat_of_.find(executor);
  return found == seat_of_.end() ? std::nullopt : std::optional(found->second);
}

void Seats::Resize(int count, absl::FunctionRef<int(int executor)> worth) {
  std::erase_if(seats_, [](const Seat& seat) { return seat.given_up(); });
  std::ranges::stable_sort(seats_, std::greater(), [&](const Seat& seat) {
    return seat.executor ? worth(*seat.executor) : std::numeric_limits<int>::min();
  });
  seats_.resize(count);
  seat_of_.clear();
  for (int seat = 0; seat < count; ++seat) {
    if (seats_[seat].executor) seat_of_[*seats_[seat].executor] = seat;
  }
}

absl::Time Seats::NextRefill() const {
  absl::Time next = absl::InfiniteFuture();
  for (const Seat& seat : seats_) {
    if (seat.open()) next = std::min(next, seat.refill);
  }
  return next;
}

bool Seats::Fill(int executor, absl::Time now) {
  const auto due = std::ranges::find_if(
      seats_, [&](const Seat& seat) { return seat.open() && seat.refill <= now; });
  if (due == seats_.end()) return false;
  due->executor = executor;
  seat_of_[executor] = static_cast<int>(due - seats_.begin());
  return true;
}

std::optional<int> Seats::Vacate(int executor, bool crashed, absl::Time now) {
  Seat& seat = seats_[*Of(executor)];
  seat.executor.reset();
  seat_of_.erase(executor);
  seat.crashes += crashed ? 1 : 0;
  seat.refill = now + BackOff(++seat.losses);
  return seat.given_up() ? std::optional(seat.losses) : std::nullopt;
}

void Seats::Credit(int executor) {
  if (const std::optional<int> seat = Of(executor)) seats_[*seat] = {.executor = executor};
}

}  // namespace podring
