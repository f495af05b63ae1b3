#pragma once

#include <absl/time/time.h>

#include <map>
#include <span>
#include <vector>

#include "proto/control.pb.h"

namespace podring {

// Deals replicas to executors, and fewer to those that have been slow for a while. The weights do
// not depend on it, so it may go by timing.
class Balancer {
 public:
  struct Host {
    int executor = 0;
    int most_replicas = 0;
  };

  // Audits in a row that it takes to call an executor slow, or to stop doing so.
  static constexpr int kPersistence = 5;
  // An executor that has no replica cannot show that it has recovered, so it gets another try.
  static constexpr absl::Duration kMemory = absl::Minutes(1);

  void Observe(const proto::Audit& audit, absl::Time now);
  void Forget() { paces_.clear(); }

  // How many times longer than the others it takes. 1 unless it is known to be slow.
  double Slowness(int executor, absl::Time now) const;

  // For each host, and perhaps 0. Together they must have room for the replicas.
  std::vector<int> Deal(int replicas, std::span<const Host> hosts, absl::Time now) const;

  // Whether dealing again would shorten a step by enough to be worth a pause.
  bool CanImprove(std::span<const Host> hosts, std::span<const int> shares, absl::Time now) const;

 private:
  struct Pace {
    double slowness = 1;
    std::vector<double> doubts;  // The latest ratios, while all of them contradict `slowness`.
    absl::Time observed;
  };

  std::map<int, Pace> paces_;
};

}  // namespace podring
