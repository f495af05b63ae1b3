#include "executor/collective/schedule.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace podring {
namespace {

using enum Step::Action;

// With a share of this size, a ring spends about a tenth of its time on the latency of its hops.
constexpr int64_t kRingShareBytes = 1 << 20;

// Calls `visit` for the largest subtrees that make up `replicas`, in order.
template <typename Visit>
void ForEachSubtree(Range replicas, Range tree, const Visit& visit) {
  if (tree.end <= replicas.begin || replicas.end <= tree.begin) return;
  if (replicas.begin <= tree.begin && tree.end <= replicas.end) return visit(tree);
  ForEachSubtree(replicas, tree.Part(0, 2), visit);
  ForEachSubtree(replicas, tree.Part(1, 2), visit);
}

class TreeScheduler {
 public:
  explicit TreeScheduler(const Placement& placement)
      : placement_(placement), all_{.end = placement.replicas} {}

  Steps Follow(const Route& route) && {
    const Range hosted = placement_.hosted();
    for (int64_t replica = hosted.begin; replica < hosted.end; ++replica) {
      partials_.push_back({.replicas = {replica, replica + 1}, .slot = slots_++});
    }
    Combine(hosted);
    for (const Route::Level& level : route.levels) {
      for (const int peer : level.to) {
        for (const Partial& partial : partials_) Move(kSend, partial, peer);
      }
      for (const Route::Delegate& sibling : level.from) {
        ForEachSubtree(placement_.Hosted(sibling.ranks), all_, [&](Range subtree) {
          partials_.push_back({.replicas = subtree, .slot = slots_++, .sender = sibling.peer});
        });
      }
      if (!level.from.empty()) Combine(placement_.Hosted(level.group));
    }
    const Partial total = {.replicas = all_};
    if (route.total_from) Move(kReceive, total, *route.total_from);
    for (const Route::Delegate& child : route.total_to) Move(kSend, total, child.peer);
    return std::move(steps_);
  }

 private:
  // The sum of a subtree.
  struct Partial {
    Range replicas;
    int slot = 0;
    std::optional<int> sender;  // Until a step has received it.
  };

  void Move(Step::Action action, const Partial& partial, int peer) {
    steps_.push_back(
        {.action = action, .slot = partial.slot, .peer = peer, .replicas = partial.replicas});
  }

  void Receive(Partial& partial) {
    if (partial.sender) Move(kReceive, partial, *std::exchange(partial.sender, std::nullopt));
  }

  // Adds the partial sums, which make up `replicas`, as far as the tree allows.
  void Combine(Range replicas) {
    std::ranges::sort(partials_, {}, [](const Partial& partial) { return partial.replicas.begin; });
    std::span<const Partial> unused = partials_;
    std::vector<Partial> combined;
    ForEachSubtree(replicas, all_,
                   [&](Range subtree) { Receive(combined.emplace_back(Sum(subtree, unused))); });
    partials_ = std::move(combined);
  }

  Partial Sum(Range subtree, std::span<const Partial>& unused) {
    if (unused.front().replicas == subtree) return std::exchange(unused, unused.subspan(1)).front();
    Partial sum = Sum(subtree.Part(0, 2), unused);
    Partial operand = Sum(subtree.Part(1, 2), unused);
    // Addition commutes, so the lower slot can take the sum, and slot 0 the total.
    if (operand.slot < sum.slot) std::swap(sum, operand);
    Receive(sum);
    Receive(operand);
    steps_.push_back(
        {.action = kAdd, .slot = sum.slot, .operand = operand.slot, .replicas = subtree});
    return {.replicas = subtree, .slot = sum.slot};
  }

  const Placement& placement_;
  const Range all_;
  std::vector<Partial> partials_;
  int slots_ = 0;
  Steps steps_;
};

// The source's executor begins by moving the values to slot 0.
Steps BeginBroadcast(Range hosted, int source) {
  if (!hosted.contains(source) || source == hosted.begin) return {};
  return {{.action = kCopy, .operand = static_cast<int>(source - hosted.begin)}};
}

// A total goes round until the next executor is the one that it started from.
void PassTotalOn(const Placement& placement, const Topology& topology, int64_t origin,
                 Steps& steps) {
  if (!placement.hosted().contains(origin)) {
    steps.push_back({.action = kReceive, .peer = topology.predecessor()});
  }
  if (!placement.Hosted((placement.rank + 1) % placement.executors).contains(origin)) {
    steps.push_back({.action = kSend, .peer = topology.successor()});
  }
}

}  // namespace

SumOrder ChooseOrder(std::span<const Segment> segments, int replicas) {
  return WireBytes(segments) / replicas >= kRingShareBytes ? SumOrder::kRing : SumOrder::kTree;
}

Steps TreeSum(const Placement& placement, const Route& route) {
  return TreeScheduler(placement).Follow(route);
}

// An executor never adds its own replicas together first, so a fold that starts in the middle of
// its range comes back to it for the rest.
Steps RingSum(const Placement& placement, const Topology& topology, int64_t chunk) {
  const Range hosted = placement.hosted();
  const auto slots = static_cast<int>(hosted.size());
  const int64_t first = chunk % placement.replicas;
  const int64_t last = (first + placement.replicas - 1) % placement.replicas;
  const bool alone = placement.executors == 1;
  Steps steps;
  const auto fold = [&](int slot, int end) {
    for (int operand = slot + 1; operand < end; ++operand) {
      steps.push_back({.action = kAdd, .slot = slot, .operand = operand});
    }
  };

  const int start = hosted.contains(first) ? static_cast<int>(first - hosted.begin) : slots;
  if (start < slots) {
    fold(start, slots);
    if (!alone) steps.push_back({.action = kSend, .slot = start, .peer = topology.successor()});
  }
  if (start > 0) {
    if (!alone) {
      steps.push_back({.action = kReceive, .slot = Step::kNoSlot, .peer = topology.predecessor()});
    }
    steps.push_back({.action = kAdd, .operand = alone ? start : Step::kNoSlot});
    fold(0, start);
    if (!hosted.contains(last)) steps.push_back({.action = kSend, .peer = topology.successor()});
  }
  PassTotalOn(placement, topology, last, steps);
  return steps;
}

// The route of a sum to which only the source adds anything, less the totals for those who have it.
Steps TreeBroadcast(const Placement& placement, const Route& route, int source) {
  const auto has_source = [&](Range ranks) { return placement.Hosted(ranks).contains(source); };
  Steps steps = BeginBroadcast(placement.hosted(), source);
  for (const Route::Level& level : route.levels) {
    for (const int peer : level.to) {
      if (has_source(level.subgroup)) steps.push_back({.action = kSend, .peer = peer});
    }
    for (const Route::Delegate& sibling : level.from) {
      if (has_source(sibling.ranks)) steps.push_back({.action = kReceive, .peer = sibling.peer});
    }
  }
  if (route.total_from && !has_source(route.levels.back().subgroup)) {
    steps.push_back({.action = kReceive, .peer = *route.total_from});
  }
  for (const Route::Delegate& child : route.total_to) {
    if (!has_source(child.ranks)) steps.push_back({.action = kSend, .peer = child.peer});
  }
  return steps;
}

Steps RingBroadcast(const Placement& placement, const Topology& topology, int source) {
  Steps steps = BeginBroadcast(placement.hosted(), source);
  PassTotalOn(placement, topology, source, steps);
  return steps;
}

}  // namespace podring
