// The limits of an all-reduce between two ranks. Each sends the array's bytes and receives as many,
// as an all-reduce must, but adds nothing. Any failure ends the process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "benchmarks/exchange/rendezvous.h"

namespace podring::exchange {

class Connection {
 public:
  virtual ~Connection() = default;

  // Both ranks call it, with arrays of one size.
  virtual void Swap(std::span<const std::byte> outgoing, std::span<std::byte> incoming) = 0;
};

// Mutual TLS 1.3 with AES-128-GCM and nothing on top. It polls, and moves up to `batch_bytes` in a
// system call.
std::unique_ptr<Connection> ConnectByTls(const Rendezvous& rendezvous, size_t batch_bytes);

// One bidirectional stream of grpc++ under mutual TLS, with raw messages of up to `batch_bytes`.
std::unique_ptr<Connection> ConnectByGrpcLibrary(const Rendezvous& rendezvous, size_t batch_bytes);

// The median seconds of a swap, by the method of podring's own TimeAllReduce.
double TimeSwap(Connection& connection, int rank, int64_t bytes);

// Moves this process's TCP connections to Reno, as podring does with its own to avoid BBR's pacing.
void UseReno();

}  // namespace podring::exchange
