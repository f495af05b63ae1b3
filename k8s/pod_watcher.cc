#include "k8s/pod_watcher.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <chrono>
#include <utility>

namespace podring::k8s {

using Phase = PodState::Phase;

constexpr absl::Duration kWatchLag = absl::Seconds(5);

PodWatcher::PodWatcher(Client& client, std::string label_selector)
    : client_(client),
      watch_([this, selector = Selector{.labels = std::move(label_selector)}](
                 const std::stop_token& stop) {
        const absl::Status ended =
            client_.Watch(kPods, selector, [this](const Snapshot& pods) { Update(pods); }, stop);
        const std::scoped_lock lock(mutex_);
        status_ = Refused("watch the job's pods", ended);
      }) {}

void PodWatcher::Update(const Snapshot& pods) {
  const std::scoped_lock lock(mutex_);
  const absl::Time now = absl::Now();
  for (const auto& [name, pod] : pods) {
    Entry& entry = pods_[name];
    if (entry.state.phase == Phase::kEnded) {
      entry.state.holds_place = entry.state.holds_place && HoldsPlaceInGroup(pod);
      continue;
    }
    // An event is about one pod, and reading them all would make it slow.
    std::string version = TextAt(pod, {"metadata", "resourceVersion"});
    if (!version.empty() && version == entry.version) continue;
    entry.version = std::move(version);
    entry.node = TextAt(pod, {"spec", "nodeName"});
    const Phase before = std::exchange(entry.state, ReadPod(pod)).phase;
    if (entry.state.phase != before) entry.phase_began = now;
    const absl::Time limit = now + entry.state.patience;
    entry.give_up = limit == absl::InfiniteFuture() ? limit : std::min(entry.give_up, limit);
  }
  for (auto& [name, entry] : pods_) {
    if (pods.contains(name)) continue;
    entry.state.holds_place = false;
    if (entry.state.phase == Phase::kEnded) continue;
    entry.state = {.phase = Phase::kEnded, .problem = DeletedPod(name)};
  }
  fresh_ = true;
  changed_.notify_all();
}

absl::Status PodWatcher::AwaitChange(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, stop, std::chrono::seconds(1),
                    [&] { return std::exchange(fresh_, false); });
  return stop.stop_requested() ? absl::CancelledError("the job was cancelled") : status_;
}

void PodWatcher::Wake() {
  const std::scoped_lock lock(mutex_);
  fresh_ = true;
  changed_.notify_all();
}

PodWatcher::States PodWatcher::states() {
  const std::scoped_lock lock(mutex_);
  States states;
  for (auto& [name, entry] : pods_) {
    if (absl::Now() >= entry.give_up) entry.state.phase = Phase::kEnded;
    states.emplace(name, entry.state);
  }
  return states;
}

std::string PodWatcher::NodeOf(const std::string& pod) const {
  const std::scoped_lock lock(mutex_);
  const auto seen = pods_.find(pod);
  return seen == pods_.end() ? "" : seen->second.node;
}

std::optional<PodState> PodWatcher::Stalled(const std::string& pod, absl::Duration timeout) {
  const std::scoped_lock lock(mutex_);
  const auto seen = pods_.find(pod);
  if (seen == pods_.end()) {
    // It may have been created only just now.
    const absl::Time missed = missed_.try_emplace(pod, absl::Now()).first->second;
    if (absl::Now() - missed < kWatchLag) return std::nullopt;
    return PodState{.problem = DeletedPod(pod)};
  }
  const Entry& entry = seen->second;
  const bool stalled =
      entry.state.phase != Phase::kQueued && absl::Now() - entry.phase_began >= timeout;
  return stalled ? std::optional(entry.state) : std::nullopt;
}

std::vector<Json> EventsOf(Client& client, const std::string& name, const std::stop_token& stop) {
  return client.List(kEvents, {.fields = "involvedObject.name=" + name}, stop)
      .value_or(std::vector<Json>());
}

}  // namespace podring::k8s
