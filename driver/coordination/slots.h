#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include <map>
#include <optional>
#include <vector>

namespace podring {

// The places of the executors that a job wants, and the budget for refilling them. A slot whose
// executors keep ending before they have done any useful work is refilled ever more slowly, and
// then given up.
class Slots {
 public:
  static constexpr int kMostCrashes = 3;
  static constexpr int kMostLosses = 30;

  explicit Slots(int count) : slots_(count) {}

  int size() const { return static_cast<int>(slots_.size()); }
  int usable() const;  // Those not given up.
  std::optional<int> Of(int executor) const;

  // Removes empty slots first, and then those of the executors with the least `worth`. Slots that
  // were given up get a new budget.
  void Resize(int count, absl::FunctionRef<int(int executor)> worth);

  absl::Time NextRefill() const;
  // Gives the executor a slot if a refill is due.
  bool Fill(int executor, absl::Time now);

  // Returns the losses in a row if the slot is now given up.
  std::optional<int> Vacate(int executor, bool crashed, absl::Time now);
  // The executor has done useful work.
  void Credit(int executor);

 private:
  struct Slot {
    std::optional<int> executor;
    int losses = 0;  // Like `crashes`, since the last credit.
    int crashes = 0;
    absl::Time refill = absl::InfinitePast();

    bool given_up() const { return losses >= kMostLosses || crashes >= kMostCrashes; }
    bool open() const { return !executor && !given_up(); }
  };

  std::vector<Slot> slots_;
  std::map<int, int> slot_of_;  // By executor.
};

}  // namespace podring
