#include "k8s/pod_group.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

namespace podring::k8s {

PodGroup::PodGroup(JobName job, int size) : job_(std::move(job)), size_(size) {}

void PodGroup::Remove(int executor) {
  std::erase(waiting_, executor);
  const auto member = std::ranges::find(members_, executor, &Member::executor);
  if (member != members_.end()) member->removed = true;
}

std::vector<int> PodGroup::Place(const States& pods) {
  if (waiting_.empty()) return {};
  int taken = 0;
  int alive = 0;
  int terminating = 0;
  bool admitted = false;
  bool dropped = false;
  for (const Member& member : members_) {
    const auto seen = pods.find(job_.executor(member.executor));
    if (seen == pods.end()) {  // It is being created, or could not be.
      taken += member.removed ? 0 : 1;
      alive += member.removed ? 0 : 1;
      continue;
    }
    const PodState& pod = seen->second;
    taken += pod.holds_place ? 1 : 0;
    dropped |= pod.dropped_by_queue;
    if (member.removed || pod.phase == PodState::Phase::kEnded) continue;
    ++alive;
    terminating += pod.terminating ? 1 : 0;
    admitted |= pod.phase != PodState::Phase::kQueued;
  }

  // Kueue may also have seen the last pod's end just before a replacement came, and dropped that.
  if (!members_.empty() && (alive == 0 || (dropped && !admitted))) {
    ++generation_;
    members_.clear();
    taken = 0;
  } else if (alive > 0 && terminating == alive) {
    return {};  // The group is about to finish.
  }

  std::vector<int> placed;
  for (; taken < size_ && !waiting_.empty(); ++taken) {
    placed.push_back(waiting_.front());
    members_.push_back({.executor = waiting_.front()});
    waiting_.pop_front();
  }
  return placed;
}

std::string PodGroup::name() const {
  return generation_ == 1 ? job_.attempt : absl::StrCat(job_.attempt, "-", generation_);
}

std::optional<std::string> PodGroup::BlockerOf(int executor, const States& pods) const {
  if (std::ranges::count(waiting_, executor) == 0) return std::nullopt;
  for (const Member& member : members_) {
    const auto seen = pods.find(job_.executor(member.executor));
    if (member.removed && seen != pods.end() && seen->second.holds_place) return seen->first;
  }
  return std::nullopt;
}

}  // namespace podring::k8s
