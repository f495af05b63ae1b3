#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/range.h"
#include "proto/control.pb.h"

namespace podring {

struct ExecutorView {
  enum class Health { kStarting, kStandingBy, kTraining, kSlow };

  int id = 0;
  std::string name;
  std::string node;  // May be empty.
  Health health = Health::kStarting;
  Range replicas;              // Empty outside the group.
  int64_t resident_bytes = 0;  // 0 until it has told, as the next two are empty.
  std::string cpu;
  std::string libraries;
};

// Hears what happens to the executors while they train. It has no say in it.
class Observer {
 public:
  enum class Incident { kLoss, kJoin, kChange };

  virtual ~Observer() = default;

  // The group in order, and then the others. The group is empty while training waits.
  virtual void OnExecutors(std::vector<ExecutorView> executors) = 0;
  virtual void OnIncident(Incident kind, std::string text) = 0;
  // Of the steps since the last call.
  virtual void OnStepTimes(const proto::StepTimes& times) = 0;
};

}  // namespace podring
