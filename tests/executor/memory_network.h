// Executors that take turns on one thread, and the queues between them.
#pragma once

#include <cmath>
#include <deque>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "executor/collective/all_reduce.h"
#include "tests/executor/canonical_sum.h"

namespace podring {

struct Wire {
  struct Parcel {
    Frame::Header header;
    Floats values;
    int hop = 0;  // That in which it was sent.
  };

  std::deque<Parcel> parcels;
  int64_t floats_carried = 0;
  std::vector<int64_t> flushed_at;
};

struct MemoryNetwork {
  size_t capacity = SIZE_MAX;  // Of each wire, in frames.
  bool delays = false;         // Whether a frame arrives only in the next hop.
  int hop = 0;
  std::map<std::pair<int, int>, Wire> wires;  // By sender and receiver.
};

class MemoryLinks final : public Links {
 public:
  MemoryLinks(MemoryNetwork& network, int rank, const Topology& topology) : network_(network) {
    for (const int peer : topology.peers()) {
      in_.push_back(&network.wires[{peer, rank}]);
      out_.push_back(&network.wires[{rank, peer}]);
    }
  }

  bool TrySend(int peer, const Frame& frame) override {
    Wire& wire = *out_[peer];
    if (wire.parcels.size() == network_.capacity) return false;
    wire.parcels.push_back(
        {frame.header, Floats(frame.values, frame.values + frame.header.floats), network_.hop});
    wire.floats_carried += frame.header.floats;
    return true;
  }
  std::optional<Frame> Peek(int peer) override {
    if (in_[peer]->parcels.empty()) return std::nullopt;
    const Wire::Parcel& parcel = in_[peer]->parcels.front();
    if (network_.delays && parcel.hop == network_.hop) return std::nullopt;
    return Frame{.header = parcel.header, .values = parcel.values.data()};
  }
  void Pop(int peer) override { in_[peer]->parcels.pop_front(); }
  bool Flush() override {
    for (Wire* wire : out_) wire->flushed_at.push_back(wire->floats_carried);
    return true;
  }
  absl::Status Wait(std::span<const Interest> /*by_peer*/, absl::Duration /*timeout*/) override {
    return absl::DeadlineExceededError("");
  }

  int64_t floats_sent() const { return FloatsOn(out_); }
  int64_t floats_received() const { return FloatsOn(in_); }

 private:
  static int64_t FloatsOn(const std::vector<Wire*>& wires) {
    return std::transform_reduce(wires.begin(), wires.end(), int64_t{0}, std::plus(),
                                 [](const Wire* wire) { return wire->floats_carried; });
  }

  MemoryNetwork& network_;
  std::vector<Wire*> in_;
  std::vector<Wire*> out_;
};

// A job, and where it runs.
struct MemoryJob {
  std::vector<int> shares;  // Of replicas, by rank.
  std::vector<int> node_sizes = std::vector(shares.size(), 1);
  Segments segments;
  std::optional<SumOrder> order;
  RowListShape rows;
};

// Its arrays hold rubbish beyond what it has offered, as they do during backward.
struct MemoryExecutor {
  MemoryExecutor(MemoryNetwork& network, const MemoryJob& job, int rank)
      : placement(Placement::OfShares(rank, job.shares)),
        topology(std::make_shared<Topology>(rank, job.node_sizes)),
        arrays(job.shares[rank], Floats(job.segments.back().range.end, NAN)),
        links(network, rank, *topology),
        rows(job.rows.tables.empty()
                 ? nullptr
                 : std::make_unique<RowSum>(job.rows, placement.replicas, arena)),
        all_reduce({.placement = placement, .links = &links, .topology = topology},
                   {arrays.begin(), arrays.end()}, job.segments,
                   {.rows = rows.get(), .order = job.order}) {}

  void Offer(const std::vector<Floats>& inputs, int64_t floats = AllReduce::kEverything) {
    floats = std::min(floats, std::ssize(arrays.front()));
    for (int64_t replica = placement.hosted().begin; Floats& array : arrays) {
      const Floats& input = inputs[replica++];
      std::copy(input.begin() + offered, input.begin() + floats, array.begin() + offered);
    }
    offered = floats;
    all_reduce.Offer(floats == std::ssize(arrays.front()) ? AllReduce::kEverything : floats);
  }

  Placement placement;
  std::shared_ptr<const Topology> topology;
  std::vector<Floats> arrays;
  MemoryLinks links;
  Arena arena;
  std::unique_ptr<RowSum> rows;
  AllReduce all_reduce;
  int64_t offered = 0;
};

inline std::deque<MemoryExecutor> StartExecutors(MemoryNetwork& network, const MemoryJob& job) {
  std::deque<MemoryExecutor> executors;
  for (int rank = 0; rank < std::ssize(job.shares); ++rank) {
    executors.emplace_back(network, job, rank);
  }
  return executors;
}

}  // namespace podring
