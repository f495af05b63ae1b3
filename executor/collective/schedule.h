// What one executor does with one chunk, as a list of steps. These are pure functions, and they
// alone decide the order of a sum.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/range.h"
#include "executor/collective/placement.h"
#include "executor/collective/segment.h"
#include "executor/collective/topology.h"

namespace podring {

enum class SumOrder {
  // The sum of some replicas is that of their first half, the longer one, plus that of their
  // second. An executor or a group adds the whole subtrees that it has, and passes on the rest.
  kTree,
  // Chunk c is a left fold over the replicas, which starts at replica c mod R and wraps around. It
  // takes 2(N - 1) hops, but sends the fewest bytes under any placement, and only to one neighbour.
  kRing,
};

// The ring where bandwidth bounds the sum, and else the tree. The bits must not depend on where the
// replicas run, so neither may this.
SumOrder ChooseOrder(std::span<const Segment> segments, int replicas);

// Steps work on slots, each of which holds one copy of the chunk. The first slots are the hosted
// replicas' arrays, and any others are scratch. The total ends up in slot 0.
struct Step {
  enum class Action { kSend, kReceive, kAdd, kCopy };

  // For values that the next step adds as they arrive, and that cannot come early.
  static constexpr int kNoSlot = -1;

  Action action;
  int slot = 0;
  int operand = 0;  // The slot that is added or copied to `slot`.
  int peer = 0;     // To send to or receive from.
  Range replicas;   // In a tree, the subtree whose sum is sent, received or made.
};

using Steps = std::vector<Step>;

Steps TreeSum(const Placement& placement, const Route& route);
Steps RingSum(const Placement& placement, const Topology& topology, int64_t chunk);

// Give every executor the values of one replica.
Steps TreeBroadcast(const Placement& placement, const Route& route, int source);
Steps RingBroadcast(const Placement& placement, const Topology& topology, int source);

}  // namespace podring
