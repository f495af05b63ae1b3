#include "driver/coordination/balancer.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <queue>
#include <utility>

namespace podring {
namespace {

constexpr double kSlowRatio = 1.5;
constexpr double kWorthwhileGain = 1.1;

}  // namespace

void Balancer::Observe(const proto::Audit& audit, absl::Time now) {
  std::erase_if(paces_, [&](const auto& entry) { return now - entry.second.observed >= kMemory; });
  std::vector<double> seconds;
  for (const proto::Audit::Entry& entry : audit.entries()) {
    if (entry.pass_seconds() > 0) seconds.push_back(entry.pass_seconds());
  }
  if (seconds.size() < 2) return;
  std::ranges::sort(seconds);
  const double usual = seconds[(seconds.size() - 1) / 2];
  for (const proto::Audit::Entry& entry : audit.entries()) {
    Pace& pace = paces_[entry.executor()];
    pace.observed = now;
    const double ratio = std::max(entry.pass_seconds() / usual, 1.0);
    if (std::max(ratio / pace.slowness, pace.slowness / ratio) < kSlowRatio) {
      pace.doubts.clear();
    } else if (pace.doubts.push_back(ratio); pace.doubts.size() == kPersistence) {
      const double least = std::ranges::min(pace.doubts);
      pace = {.slowness = least < kSlowRatio ? 1 : least, .observed = now};
    }
  }
}

double Balancer::Slowness(int executor, absl::Time now) const {
  const auto pace = paces_.find(executor);
  return pace == paces_.end() || now - pace->second.observed >= kMemory ? 1 : pace->second.slowness;
}

std::vector<int> Balancer::Deal(int replicas, std::span<const Host> hosts, absl::Time now) const {
  std::vector<double> slowness(hosts.size());
  std::ranges::transform(hosts, slowness.begin(),
                         [&](const Host& host) { return Slowness(host.executor, now); });
  std::vector<int> shares(hosts.size());
  const auto time_with_another = [&](size_t host) {
    return shares[host] < hosts[host].most_replicas ? (shares[host] + 1) * slowness[host]
                                                    : std::numeric_limits<double>::infinity();
  };
  using Bid = std::pair<double, size_t>;
  std::priority_queue<Bid, std::vector<Bid>, std::greater<>> bids;
  for (size_t host = 0; host < hosts.size(); ++host) bids.emplace(time_with_another(host), host);
  for (; replicas > 0; --replicas) {
    const size_t best = bids.top().second;
    bids.pop();
    ++shares[best];
    bids.emplace(time_with_another(best), best);
  }
  return shares;
}

bool Balancer::CanImprove(std::span<const Host> hosts, std::span<const int> shares,
                          absl::Time now) const {
  const auto step_time = [&](std::span<const int> dealt) {
    double longest = 0;
    for (size_t host = 0; host < hosts.size(); ++host) {
      longest = std::max(longest, dealt[host] * Slowness(hosts[host].executor, now));
    }
    return longest;
  };
  const int replicas = std::reduce(shares.begin(), shares.end());
  return step_time(shares) > kWorthwhileGain * step_time(Deal(replicas, hosts, now));
}

}  // namespace podring
