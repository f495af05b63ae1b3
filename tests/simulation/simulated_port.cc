#include <algorithm>
#include <string>
#include <utility>

#include "tests/simulation/process.h"

namespace podring::simulation {
namespace {

// Like a real link, each of its own delivers a frame once and in order, however late, or else
// fails.
class SimulatedPort final : public Port {
 public:
  SimulatedPort(const Machine& machine, int64_t generation)
      : machine_(machine), own_(std::make_shared<Inbox>(Inbox{.generation = generation})) {
    machine.process.inbox = own_;
  }
  SimulatedPort(const SimulatedPort&) = delete;
  SimulatedPort& operator=(const SimulatedPort&) = delete;
  ~SimulatedPort() override { own_->closed = true; }

  std::string address() const override { return std::to_string(machine_.process.id); }

  absl::Status Connect(int /*rank*/, std::span<const Peer> peers, bool /*spin*/) override {
    machine_.pass_point(kConnect);
    for (const Peer& peer : peers) {
      Process& process = machine_.processes.at(std::stoi(peer.address));
      if (process.inbox->generation != own_->generation) {
        return LinkFailure(peer.rank, "it has moved on");
      }
      links_.push_back({.rank = peer.rank,
                        .process = &process,
                        .inbox = process.inbox,
                        .in = &own_->parcels[process.id],
                        .out = &process.inbox->parcels[machine_.process.id]});
    }
    return absl::OkStatus();
  }

  bool TrySend(int peer, const Frame& frame) override {
    machine_.pass_point(kFrame);
    const Link& link = links_[peer];
    if (!machine_.process.alive || !HasRoom(link)) return false;
    absl::Time arrival =
        now() + absl::Seconds(machine_.scenario.latency_seconds * machine_.dice.Unit());
    for (const Outage& outage : OutagesTo(*link.process)) arrival = std::max(arrival, outage.until);
    link.out->push_back({.arrival = arrival,
                         .header = frame.header,
                         .values = {frame.values, frame.values + frame.header.floats}});
    if (link.out->size() == 1) machine_.scheduler.Wake(*link.process->task, arrival);
    return true;
  }

  std::optional<Frame> Peek(int peer) override {
    if (!machine_.process.alive || NextArrival(links_[peer]) > now()) return std::nullopt;
    const Inbox::Parcel& parcel = links_[peer].in->front();
    return Frame{.header = parcel.header, .values = parcel.values.data()};
  }

  void Pop(int peer) override {
    const Link& link = links_[peer];
    if (link.in->size() == machine_.scenario.frames_in_flight) {
      machine_.scheduler.Wake(*link.process->task, now());
    }
    link.in->pop_front();
  }

  bool Flush() override { return true; }

  absl::Status Wait(std::span<const Interest> by_peer, absl::Duration timeout) override {
    const absl::Time deadline = now() + timeout;
    while (machine_.process.alive) {
      absl::Time next = deadline;
      const Link* lost = nullptr;
      for (int peer = 0; peer < std::ssize(links_); ++peer) {
        const auto [frame, room] = by_peer[peer];
        const Link& link = links_[peer];
        if ((frame && Peek(peer)) || (room && HasRoom(link))) return absl::OkStatus();
        if (frame) next = std::min(next, NextArrival(link));
        if ((frame || room) && IsLost(link)) lost = &link;
      }
      if (lost != nullptr) return LinkFailure(lost->rank, "lost");
      // A command ends the poll early, which saves simulating a short period.
      if (now() >= deadline || !machine_.process.commands.empty()) {
        return absl::DeadlineExceededError("");
      }
      machine_.Wait(next);
    }
    return absl::UnavailableError("dead");
  }

 private:
  struct Link {
    int rank = 0;
    Process* process = nullptr;
    std::shared_ptr<Inbox> inbox;
    std::deque<Inbox::Parcel>* in = nullptr;
    std::deque<Inbox::Parcel>* out = nullptr;
  };

  absl::Time now() const { return machine_.scheduler.now(); }

  bool HasRoom(const Link& link) const {
    return link.out->size() < machine_.scenario.frames_in_flight;
  }

  static absl::Time NextArrival(const Link& link) {
    return link.in->empty() ? absl::InfiniteFuture() : link.in->front().arrival;
  }

  std::array<Outage, 5> OutagesTo(const Process& other) const {
    const Process& self = machine_.process;
    const auto cut = self.cuts.find(other.id);
    return {self.unreachable, other.unreachable, self.isolated, other.isolated,
            cut == self.cuts.end() ? Outage{} : cut->second};
  }

  bool IsLost(const Link& link) const {
    if (machine_.scenario.shared_memory) return false;
    const absl::Duration timeout =
        absl::Seconds(machine_.scenario.cluster.executor_timeout_seconds());
    return link.inbox->closed ||
           std::ranges::any_of(OutagesTo(*link.process), [&](const Outage& outage) {
             return outage.HasLasted(timeout, now());
           });
  }

  const Machine& machine_;
  std::shared_ptr<Inbox> own_;
  std::vector<Link> links_;
};

}  // namespace

std::unique_ptr<Port> OpenSimulatedPort(const Machine& machine, int64_t generation) {
  return std::make_unique<SimulatedPort>(machine, generation);
}

}  // namespace podring::simulation
