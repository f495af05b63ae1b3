// What `podring bench` found. docs/bench.md says how each figure is taken.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace podring::bench {

// Of one figure over the rounds.
struct Spread {
  static Spread Of(std::vector<double> rounds);  // At least one.

  Spread Times(double factor) const;

  double median = 0;
  double min = 0;
  double max = 0;
};

struct Setting {
  std::string data;  // Empty if no part read any.
  bool streamed = false;
  std::vector<std::string> cpus;
  std::string isa;
  int executors = 1;
  int threads = 1;  // Of one executor.
  bool shared_memory = false;
  bool bf16 = false;
  bool bf16_on_the_wire = false;
  int rounds = 1;
};

struct Reading {
  // What became of the cache before the cold pass.
  enum class Cache { kEvicted, kUnconfirmed, kOnServer };
  struct Rate {
    Spread bytes_per_second;
    Spread samples_per_second;
  };

  Cache cache = Cache::kUnconfirmed;
  Rate cold;
  Rate warm;
};

struct Exchange {
  int64_t bytes = 0;
  Spread seconds;
};

enum Phase { kData, kCompute, kCommunication, kWaiting, kPhases };
inline constexpr std::array<std::string_view, kPhases> kPhaseNames = {"data", "compute",
                                                                      "communication", "waiting"};

struct Throughput {
  double flops() const { return samples_per_second.median * operations; }
  double whole_step_seconds() const;
  double ShareOf(int phase) const { return step_seconds[phase] / whole_step_seconds(); }
  Phase bound() const;

  std::string model;
  int batch_size = 0;
  int executors = 0;
  int64_t operations = 0;  // For one sample.
  bool uncounted = false;  // Whether it has products beyond those.
  Spread samples_per_second;
  std::array<double, kPhases> step_seconds{};
};

struct Convergence {
  struct Epoch {
    int number = 0;
    double seconds = 0;
    double accuracy = 0;
  };

  std::string model;
  int batch_size = 0;
  double target = 0;
  std::optional<Spread> seconds;  // Unless the target was missed.
  std::vector<Epoch> curve;       // Of one round. A long one is thinned, but keeps its end.
};

struct Recovery {
  std::string model;
  Spread pause_seconds;
  Spread replacement_seconds;
};

struct Results {
  // These need the peak, which comes with any training.
  double PeakOf(const Throughput& run) const;
  double ShareOfPeak(const Throughput& run) const { return run.flops() / PeakOf(run); }
  // Over the same work on one executor, if that was measured.
  std::optional<double> SpeedUp(const Throughput& run) const;

  Setting setting;
  std::optional<Reading> read;
  std::vector<Exchange> all_reduce;
  std::optional<Spread> peak_flops;  // Of one core.
  std::vector<Throughput> training;  // By model, then batch size, then rising executors.
  std::optional<Convergence> accuracy;
  std::optional<Recovery> recovery;
  std::vector<std::string> notes;  // Sentences on what was left out, and why.
};

}  // namespace podring::bench
