// count_traffic: what the real schedules make executors send in a step, for the cost model. Each
// executor has one replica and a node of its own. It prints JSON.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <iostream>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>
#include <vector>

#include "executor/collective/links.h"
#include "executor/collective/schedule.h"

namespace podring::exchange {
namespace {

struct Traffic {
  bool ring = false;
  int hops = 0;  // Links that a chunk crosses one after another.
  // For each executor:
  std::vector<size_t> messages;  // Bursts of chunks to one peer.
  std::vector<int64_t> sent_bytes;
  std::vector<std::vector<int64_t>> row_lists;  // The sizes of the subgroups that send it rows.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Traffic, hops, messages, sent_bytes, row_lists)

// A level that swaps needs no hop back down. Only a route to the top has every level.
int HopsOf(const Route& route) {
  int hops = 0;
  for (const Route::Level& level : route.levels) {
    hops += level.to.empty() || level.from.empty() ? 2 : 1;
  }
  return hops;
}

void CountSum(const Placement& placement, const Topology& topology, int64_t bytes,
              Traffic& traffic) {
  constexpr int64_t kChunkBytes = kChunkFloats * sizeof(float);
  int64_t sent_bytes = 0;
  std::set<std::pair<int, int64_t>> bursts;  // By peer, and by the replicas in the sum.
  for (int64_t chunk = 0; chunk * kChunkBytes < bytes; ++chunk) {
    const Route route = topology.RouteOf(chunk, bytes);
    traffic.hops = std::max(traffic.hops, HopsOf(route));
    for (const Step& step :
         traffic.ring ? RingSum(placement, topology, chunk) : TreeSum(placement, route)) {
      if (step.action != Step::Action::kSend) continue;
      sent_bytes += std::min(kChunkBytes, bytes - chunk * kChunkBytes);
      bursts.emplace(step.peer, step.replicas.size());
    }
  }
  traffic.sent_bytes.push_back(sent_bytes);
  traffic.messages.push_back(traffic.ring ? 2 * (placement.executors - 1) : bursts.size());
}

Traffic Count(int executors, int64_t floats) {
  const std::array segments = {Segment{.range = {.end = floats}}};
  Traffic traffic = {.ring = ChooseOrder(segments, executors) == SumOrder::kRing};
  for (int rank = 0; rank < executors; ++rank) {
    const Topology topology(rank, executors);
    CountSum({.rank = rank, .executors = executors, .replicas = executors}, topology,
             WireBytes(segments), traffic);
    std::vector<int64_t>& lists = traffic.row_lists.emplace_back();
    for (const Route::Level& level : topology.shortest_route().levels) {
      for (const Route::Delegate& sibling : level.from) lists.push_back(sibling.ranks.size());
    }
  }
  if (traffic.ring) traffic.hops = 2 * (executors - 1);
  return traffic;
}

}  // namespace
}  // namespace podring::exchange

// NOLINTNEXTLINE(bugprone-exception-escape): only a failed allocation can escape.
int main(int argc, char** argv) {
  int executors = 0;
  int64_t floats = 0;
  CLI::App app("Counts what executors send in a step.");
  app.add_option("executors", executors)->required()->check(CLI::Range(2, 1 << 16));
  app.add_option("floats", floats, "Of the dense gradient")->required()->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  std::cout << nlohmann::json(podring::exchange::Count(executors, floats)) << '\n';
}
