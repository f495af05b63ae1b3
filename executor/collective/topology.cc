#include "executor/collective/topology.h"

#include <absl/functional/function_ref.h>
#include <absl/log/absl_check.h>

#include <algorithm>
#include <bit>
#include <set>

namespace podring {
namespace {

// A lane has a digit for each of three levels, and higher levels use those digits again. They still
// spread their work over the subgroups, and so over the nodes, but not over more owners: each has
// so little of the sum left that more links would not pay.
constexpr int kSpreadLevels = 3;
constexpr int64_t kMostOwners = 1 << 2 * kSpreadLevels;
constexpr int64_t kLanes = 3 * kMostOwners;

// About what a link sends in the time of one hop.
constexpr int64_t kHopBytes = 64 << 10;

// Which of a group's 2, 3 or 4 subgroups has the owner. Each takes a run of twelfths, so that the
// members of two unequal groups have chunks in common with at most two of each other's.
int64_t Turn(int64_t lane, int height, int64_t subgroups) {
  const int64_t quarter = (lane >> 2 * ((height - 1) % kSpreadLevels)) % 4;
  return (3 * quarter + lane % 3) * subgroups / 12;
}

int HalvingsOf(size_t members) { return std::bit_width(members - 1); }

void ForEachPeer(Route& route, absl::FunctionRef<void(int&)> visit) {
  for (Route::Level& level : route.levels) {
    std::ranges::for_each(level.to, visit);
    std::ranges::for_each(level.from, visit, &Route::Delegate::peer);
  }
  if (route.total_from) visit(*route.total_from);
  std::ranges::for_each(route.total_to, visit, &Route::Delegate::peer);
}

}  // namespace

Topology::Topology(int rank, std::span<const int> node_sizes) : rank_(rank) {
  std::vector<Group> nodes;
  for (int64_t next = 0; const int size : node_sizes) {
    std::vector<Group> pods;
    for (; std::ssize(pods) < size; ++next) pods.push_back({.ranks = {next, next + 1}});
    nodes.push_back(Gather(pods, HalvingsOf(pods.size()), /*spans_nodes=*/false));
  }
  top_ = Gather(nodes, HalvingsOf(nodes.size()), /*spans_nodes=*/true);
  ABSL_CHECK(top_.ranks.contains(rank));

  std::set<int> peers = {(rank + executors() - 1) % executors(), (rank + 1) % executors()};
  const auto link_up = [&](Lane lane) {
    Route route = Trace(lane);
    ForEachPeer(route, [&](int peer) { peers.insert(peer); });
  };
  // A swap at the top uses every link that an owner there would.
  for (int64_t lane = 0; lane < kLanes; ++lane) link_up({lane, Lane::Swaps::kAtTop});
  link_up({.swaps = Lane::Swaps::kAcrossNodes});
  peers.erase(rank);
  peers_.assign(peers.begin(), peers.end());
  shortest_route_ = RouteOf({.swaps = Lane::Swaps::kAcrossNodes});
}

// Halves as the tree of replicas does, so that with one replica on each executor a group is a whole
// subtree. An odd halving goes to the top, where a swap of two is free.
Topology::Group Topology::Gather(std::span<const Group> members, int halvings, bool spans_nodes) {
  if (members.size() == 1) return members.front();
  Group group = {.ranks = {.begin = members.front().ranks.begin, .end = members.back().ranks.end},
                 .spans_nodes = spans_nodes};
  const int here = 2 - halvings % 2;
  for (int half = 0; half < 2; ++half) {
    for (int quarter = 0; quarter < here; ++quarter) {
      const Range part = Range{.end = std::ssize(members)}.Part(half, 2).Part(quarter, here);
      if (part.empty()) continue;
      group.subgroups.push_back(
          Gather(members.subspan(part.begin, part.size()), halvings - here, spans_nodes));
      group.height = std::max(group.height, group.subgroups.back().height + 1);
    }
  }
  return group;
}

Route Topology::RouteOf(int64_t chunk, int64_t bytes) const {
  if (4 * bytes <= kHopBytes || executors() == 1) return shortest_route_;
  int64_t owners = kMostOwners;
  for (const Group& subgroup : top_.subgroups) owners = std::min(owners, subgroup.ranks.size());
  const int64_t share = bytes / owners;
  const bool swaps = top_.subgroups.size() == 2 || share <= kHopBytes;
  return RouteOf({chunk % kLanes, swaps ? Lane::Swaps::kAtTop : Lane::Swaps::kNowhere});
}

Route Topology::RouteOf(Lane lane) const {
  Route route = Trace(lane);
  ForEachPeer(route, [&](int& rank) { rank = PeerOf(rank); });
  return route;
}

int Topology::PeerOf(int rank) const {
  const auto found = std::ranges::lower_bound(peers_, rank);
  ABSL_CHECK(found != peers_.end() && *found == rank) << "no link to rank " << rank;
  return static_cast<int>(found - peers_.begin());
}

bool Topology::Swaps(const Group& group, Lane lane) const {
  if (&group == &top_) return lane.swaps != Lane::Swaps::kNowhere;
  return lane.swaps == Lane::Swaps::kAcrossNodes && group.spans_nodes;
}

std::vector<int> Topology::Holders(const Group& group, Lane lane) const {
  if (group.height == 0) return {static_cast<int>(group.ranks.begin)};
  if (!Swaps(group, lane)) {
    const int64_t turn = Turn(lane.number, group.height, std::ssize(group.subgroups));
    return Holders(group.subgroups[turn], lane);
  }
  std::vector<int> holders;
  for (const Group& subgroup : group.subgroups) {
    std::ranges::copy(Holders(subgroup, lane), std::back_inserter(holders));
  }
  return holders;
}

Route Topology::Trace(Lane lane) const {
  std::vector path = {&top_};
  while (path.back()->height > 0) {
    path.push_back(&*std::ranges::find_if(
        path.back()->subgroups, [&](const Group& group) { return group.ranks.contains(rank_); }));
  }

  Route route;
  for (size_t depth = path.size() - 1; depth > 0; --depth) {
    const Group& own = *path[depth];
    const Group& group = *path[depth - 1];
    Route::Level& level = route.levels.emplace_back(group.ranks, own.ranks);
    const bool swaps = Swaps(group, lane);
    if (const int owner = swaps ? rank_ : Holders(group, lane).front(); owner != rank_) {
      level.to = {owner};
      route.total_from = owner;
      break;
    }
    // Of n holders here and m there, the i-th here gets the other sum from the (i m / n)-th there.
    const std::vector<int> ours = Holders(own, lane);
    const size_t place = std::ranges::find(ours, rank_) - ours.begin();
    for (const Group& other : group.subgroups) {
      if (&other == &own) continue;
      const std::vector<int> theirs = Holders(other, lane);
      level.from.push_back({theirs[place * theirs.size() / ours.size()], other.ranks});
      for (size_t i = 0; swaps && i < theirs.size(); ++i) {
        if (i * ours.size() / theirs.size() == place) level.to.push_back(theirs[i]);
      }
    }
    if (!swaps) route.total_to.insert(route.total_to.begin(), level.from.begin(), level.from.end());
  }
  return route;
}

}  // namespace podring
