#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/range.h"

namespace podring {

// One executor's part in carrying a chunk up the hierarchy of groups, and its total back down.
// Peers are named by their place in Topology::peers().
struct Route {
  // A peer that speaks for some executors.
  struct Delegate {
    int peer = 0;
    Range ranks;
  };

  // What happens in one of the groups that this executor is in.
  struct Level {
    Range group;
    Range subgroup;              // The ranks whose partial sum it holds on arrival.
    std::vector<int> to;         // It sends that to these,
    std::vector<Delegate> from;  // and gets the other subgroups' from these, unless it is done.
  };

  std::vector<Level> levels;  // From the smallest group.
  std::optional<int> total_from;
  std::vector<Delegate> total_to;  // The largest subgroup first, as it has the furthest to go.
};

// Who sends to whom. It decides how fast a sum is, and never its bits.
//
// The executors form a hierarchy of groups, each of up to four subgroups: first within their nodes,
// and then of whole nodes. In each group, one member owns a chunk. It adds up what the chunk's
// owners in the subgroups have, and later hands them the total. Chunks take turns among the
// members, so that this is a reduce-scatter and an all-gather of radix 4: about log2 N hops, and as
// few bytes as a ring sends.
//
// A group may swap instead: each subgroup sends its sum to all the others, and all add. That saves
// the hop back down, but sends more bytes unless there are only two subgroups.
class Topology {
 public:
  // The executors of a node have consecutive ranks. `node_sizes` says how many each node has.
  Topology(int rank, std::span<const int> node_sizes);
  // With each executor on a node of its own.
  Topology(int rank, int executors) : Topology(rank, std::vector(executors, 1)) {}

  // The ranks that this one has a link to, in order. They all have one to it.
  std::span<const int> peers() const { return peers_; }
  int predecessor() const { return PeerOf((rank_ + executors() - 1) % executors()); }
  int successor() const { return PeerOf((rank_ + 1) % executors()); }

  // For a chunk of an exchange of that many `bytes`.
  Route RouteOf(int64_t chunk, int64_t bytes) const;
  // In the fewest hops, by swapping in every group that spans nodes.
  const Route& shortest_route() const { return shortest_route_; }

 private:
  struct Group {
    Range ranks;
    int height = 0;  // 0 for one executor.
    bool spans_nodes = false;
    std::vector<Group> subgroups;
  };

  // All that a route depends on.
  struct Lane {
    enum class Swaps { kNowhere, kAtTop, kAcrossNodes };

    int64_t number = 0;
    Swaps swaps = Swaps::kNowhere;
  };

  static Group Gather(std::span<const Group> members, int halvings, bool spans_nodes);

  int executors() const { return static_cast<int>(top_.ranks.size()); }
  int PeerOf(int rank) const;
  bool Swaps(const Group& group, Lane lane) const;
  // The ranks that end up with the group's sum: its owner, or several if it swaps.
  std::vector<int> Holders(const Group& group, Lane lane) const;
  // The route, with ranks in place of peers.
  Route Trace(Lane lane) const;
  Route RouteOf(Lane lane) const;

  int rank_;
  Group top_;
  std::vector<int> peers_;
  Route shortest_route_;
};

}  // namespace podring
