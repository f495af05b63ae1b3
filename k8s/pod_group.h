// A job's executors as a pod group of Kueue, whose rules decide when a replacement may be created:
//
// - A pod holds its place in the group until it has failed. A pod beyond the group's size is
//   deleted, so a replacement has to wait for its predecessor's end.
// - Once all pods have ended, as after a preemption, the group's Workload is finished and admits no
//   more. Their replacements have to be a new group.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "k8s/diagnosis.h"
#include "k8s/objects/names.h"

namespace podring::k8s {

// It only decides, and contacts nothing.
class PodGroup {
 public:
  using States = std::map<std::string, PodState>;

  PodGroup(JobName job, int size);

  // Puts an executor in line for a place.
  void Add(int executor) { waiting_.push_back(executor); }
  // For an executor that the driver has given up.
  void Remove(int executor);

  // Returns the executors whose pods are to be created now, in the group name(). They keep the
  // order in which they were added.
  std::vector<int> Place(const States& pods);

  // Also that of its Workload.
  std::string name() const;

  // If the executor is still in line: a pod that was given up but holds its place.
  std::optional<std::string> BlockerOf(int executor, const States& pods) const;

 private:
  struct Member {
    int executor = 0;
    bool removed = false;
  };

  JobName job_;
  int size_;
  int generation_ = 1;
  std::vector<Member> members_;
  std::deque<int> waiting_;
};

}  // namespace podring::k8s
