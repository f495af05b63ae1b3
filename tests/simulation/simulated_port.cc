#include <algorithm>
#include <string>
#include <utility>

#include "tests/simulation/process.h"

namespace podring::simulation {
namespace {

// Like a real link, it delivers each frame once and in order, however late, or else fails.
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

  absl::Status Connect(const std::string& predecessor, const std::string& successor,
                       bool /*spin*/) override {
    machine_.pass_point(kConnect);
    predecessor_ = Find(predecessor);
    successor_ = Find(successor);
    if (predecessor_.inbox->generation != own_->generation) {
      return LinkFailure(Neighbour::kPredecessor, "it has moved on");
    }
    if (successor_.inbox->generation != own_->generation) {
      return LinkFailure(Neighbour::kSuccessor, "it has moved on");
    }
    return absl::OkStatus();
  }

  bool TrySend(const Frame& frame) override {
    machine_.pass_point(kFrame);
    if (!machine_.process.alive || !HasRoom()) return false;
    absl::Time arrival =
        now() + absl::Seconds(machine_.scenario.latency_seconds * machine_.dice.Unit());
    for (const Outage& outage : OutagesTo(*successor_.process)) {
      arrival = std::max(arrival, outage.until);
    }
    successor_.inbox->parcels.push_back(
        {.arrival = arrival,
         .header = frame.header,
         .values = {frame.values, frame.values + frame.header.floats}});
    if (successor_.inbox->parcels.size() == 1) {
      machine_.scheduler.Wake(*successor_.process->task, arrival);
    }
    return true;
  }

  std::optional<Frame> Peek() override {
    if (!machine_.process.alive || NextArrival() > now()) return std::nullopt;
    const Inbox::Parcel& parcel = own_->parcels.front();
    return Frame{.header = parcel.header, .values = parcel.values.data()};
  }

  void Pop() override {
    if (own_->parcels.size() == machine_.scenario.frames_in_flight) {
      machine_.scheduler.Wake(*predecessor_.process->task, now());
    }
    own_->parcels.pop_front();
  }

  bool Flush() override { return true; }

  absl::Status Wait(Interest interest, absl::Duration timeout) override {
    const auto ready = [&] { return (interest.frame && Peek()) || (interest.room && HasRoom()); };
    const absl::Time deadline = now() + timeout;
    while (machine_.process.alive && !ready()) {
      if (IsLost(predecessor_)) return LinkFailure(Neighbour::kPredecessor, "lost");
      if (IsLost(successor_)) return LinkFailure(Neighbour::kSuccessor, "lost");
      // A command ends the poll early, which saves simulating a short period.
      if (now() >= deadline || !machine_.process.commands.empty()) {
        return absl::DeadlineExceededError("");
      }
      machine_.Wait(interest.frame ? std::min(deadline, NextArrival()) : deadline);
    }
    return machine_.process.alive ? absl::OkStatus() : absl::UnavailableError("dead");
  }

 private:
  struct End {
    Process* process = nullptr;
    std::shared_ptr<Inbox> inbox;
  };

  absl::Time now() const { return machine_.scheduler.now(); }

  End Find(const std::string& address) const {
    Process& process = machine_.processes.at(std::stoi(address));
    return {.process = &process, .inbox = process.inbox};
  }

  bool HasRoom() const {
    return successor_.inbox->parcels.size() < machine_.scenario.frames_in_flight;
  }

  absl::Time NextArrival() const {
    return own_->parcels.empty() ? absl::InfiniteFuture() : own_->parcels.front().arrival;
  }

  std::array<Outage, 5> OutagesTo(const Process& other) const {
    const Process& self = machine_.process;
    const auto cut = self.cuts.find(other.id);
    return {self.unreachable, other.unreachable, self.isolated, other.isolated,
            cut == self.cuts.end() ? Outage{} : cut->second};
  }

  bool IsLost(const End& end) const {
    if (machine_.scenario.shared_memory) return false;
    const absl::Duration timeout =
        absl::Seconds(machine_.scenario.cluster.executor_timeout_seconds());
    return end.inbox->closed ||
           std::ranges::any_of(OutagesTo(*end.process), [&](const Outage& outage) {
             return outage.HasLasted(timeout, now());
           });
  }

  const Machine& machine_;
  std::shared_ptr<Inbox> own_;
  End predecessor_;
  End successor_;
};

}  // namespace

std::unique_ptr<Port> OpenSimulatedPort(const Machine& machine, int64_t generation) {
  return std::make_unique<SimulatedPort>(machine, generation);
}

}  // namespace podring::simulation
