// all_reduce_rank: one of the processes that time podring's all-reduce over gRPC in a forced order,
// for `python -m benchmarks.delay`. Any failure ends the process.

#include <absl/log/absl_check.h>
#include <absl/strings/str_cat.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "benchmarks/exchange/rendezvous.h"
#include "common/os/steady_clock.h"
#include "executor/collective/all_reduce.h"
#include "executor/collective/grpc/port.h"

namespace podring::exchange {
namespace {

// It never spins, as an executor that shares its core does not.
std::unique_ptr<Port> ConnectToPeers(const Rendezvous& rendezvous, const Topology& topology) {
  const GrpcPortOptions options = {.host = rendezvous.host,
                                   .credentials = rendezvous.Credentials(),
                                   .timeout = absl::Minutes(1)};
  std::unique_ptr<Port> port = OpenGrpcPort(options).value();
  rendezvous.Publish(absl::StrCat("address-", rendezvous.rank), port->address());
  std::vector<Port::Peer> peers;
  for (const int rank : topology.peers()) {
    peers.push_back({rank, rendezvous.Await(absl::StrCat("address-", rank))});
  }
  ABSL_QCHECK_OK(port->Connect(rendezvous.rank, peers, /*spin=*/false));
  return port;
}

// The mean of `count` all-reduces, after as many that let TCP's windows open. With a delay, ranks
// leave a barrier at different times, so they cannot line up before each.
double SecondsInARow(const ProcessGroup& group, SumOrder order, int64_t bytes, int count) {
  std::vector<float> array(bytes / sizeof(float), 1);
  const std::array segments = {Segment{.range = {.end = std::ssize(array)}}};
  AllReduce sum(group, {array}, segments, {.order = order});
  const auto repeat = [&](int times) {
    for (int i = 0; i < times; ++i) ABSL_QCHECK_OK(sum.Finish());
  };
  repeat(1);
  ABSL_QCHECK_EQ(std::ranges::count(array, group.placement.executors), std::ssize(array));
  std::ranges::fill(array, 0);
  repeat(count - 1);
  const absl::Time start = SteadyNow();
  repeat(count);
  return absl::ToDoubleSeconds(SteadyNow() - start) / count;
}

int Main(int argc, char** argv) {
  const std::map<std::string, SumOrder> orders = {{"tree", SumOrder::kTree},
                                                  {"ring", SumOrder::kRing}};
  Rendezvous rendezvous;
  std::string order;
  std::vector<int64_t> sizes;
  int count = 0;
  CLI::App app("One of the processes that time podring's all-reduce.");
  app.add_option("order", order)->required()->check(CLI::IsMember(orders));
  rendezvous.AddOptions(app);
  app.add_option("sizes", sizes, "In bytes")->required()->check(CLI::Range(4, 1 << 30));
  app.add_option("--in-a-row", count, "How many to time")->required()->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);

  ProcessGroup group = {.placement = {.rank = rendezvous.rank,
                                      .executors = rendezvous.ranks,
                                      .replicas = rendezvous.ranks}};
  const std::unique_ptr<Port> port = ConnectToPeers(rendezvous, *group.topology);
  group.links = port.get();
  std::vector<double> seconds;
  seconds.reserve(sizes.size());
  for (const int64_t bytes : sizes) {
    seconds.push_back(SecondsInARow(group, orders.at(order), bytes, count));
  }
  rendezvous.Finish(seconds);
}

}  // namespace
}  // namespace podring::exchange

// NOLINTNEXTLINE(bugprone-exception-escape): an exception may end a rank as any failure does.
int main(int argc, char** argv) { return podring::exchange::Main(argc, argv); }
