// swap_rank: one of two processes that time a swap of bytes, for `python -m benchmarks.all_reduce`.

#include <CLI/CLI.hpp>
#include <memory>
#include <string>
#include <vector>

#include "benchmarks/exchange/swap.h"

// NOLINTNEXTLINE(bugprone-exception-escape): an exception may end a rank as any failure does.
int main(int argc, char** argv) {
  namespace exchange = podring::exchange;
  exchange::Rendezvous rendezvous;
  std::string transport;
  std::vector<int64_t> sizes;
  size_t batch_bytes = 256 << 10;
  CLI::App app("One of two processes that time a swap of bytes.");
  app.add_option("transport", transport)->required()->check(CLI::IsMember({"tls", "grpc++"}));
  rendezvous.AddOptions(app);
  app.add_option("sizes", sizes, "In bytes")->required()->check(CLI::Range(4, 1 << 30));
  app.add_option("--batch-bytes", batch_bytes, "Of a system call, or of a message of grpc++")
      ->check(CLI::Range(16 << 10, 64 << 20));
  CLI11_PARSE(app, argc, argv);

  const auto connect = transport == "tls" ? exchange::ConnectByTls : exchange::ConnectByGrpcLibrary;
  const std::unique_ptr<exchange::Connection> connection = connect(rendezvous, batch_bytes);
  exchange::UseReno();
  std::vector<double> seconds;
  seconds.reserve(sizes.size());
  for (const int64_t bytes : sizes) {
    seconds.push_back(exchange::TimeSwap(*connection, rendezvous.rank, bytes));
  }
  rendezvous.Finish(seconds);
}
