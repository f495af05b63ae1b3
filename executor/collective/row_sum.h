#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/range.h"
#include "executor/collective/row_index.h"
#include "executor/collective/row_list.h"
#include "executor/host/arena.h"

namespace podring {

// The replicas' lists of rows, and their sums over subtrees of replicas.
//
// Each replica has room for its list, and a subtree's sum lies in its replicas' rooms. Adding two
// sums moves no row: it only notes where the distinct ones are.
class RowSum {
 public:
  RowSum(RowListShape shape, int replicas, Arena& arena);

  // Where a list for these replicas is written or received.
  std::span<float> Room(Range replicas) const;
  // Takes that list for their sum. It may have come over the network, and is false if malformed.
  [[nodiscard]] bool Take(Range replicas);
  // Adds the sum of `right` to that of `left`, which it follows. A row that is new comes last.
  void Add(Range left, Range right);
  // Closes the gaps in a sum, and returns it as a list.
  std::span<const float> Pack(Range replicas);

  // After the all-reduce, each distinct row lies at one of the offsets from `lists`.
  const float* lists() const { return lists_.data(); }
  std::span<const uint32_t> offsets() const { return sums_.front(); }

 private:
  RowListShape shape_;
  std::span<float> lists_;
  std::span<uint32_t> offsets_;  // Room for each replica's, in turn.
  RowIndex index_;
  std::vector<std::span<uint32_t>> sums_;  // Rising offsets, by the first replica of a subtree.
  std::vector<bool> packed_;               // Likewise.
};

}  // namespace podring
