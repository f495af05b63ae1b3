#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/random.h"
#include "data/dataset.h"

namespace podring {

struct Sample {
  const Batch* batch = nullptr;
  int64_t row = 0;
  int64_t index = 0;  // In its files.

  // Of a field whose values take this many bytes.
  const uint8_t* values(size_t field, int64_t bytes) const { return batch->Row(field, row, bytes); }
};

// Samples that were asked for. Reusing it saves allocating.
struct Fetched {
  std::vector<Sample> samples;
  // What they point to, unless their split is held in memory. It stays put when this is moved.
  std::unique_ptr<Batch> batch = std::make_unique<Batch>();
  std::vector<int64_t> indices;  // Scratch.
  // Set before fetching to train on: the draws for each sample's random resized crop, if it has
  // one.
  std::vector<RandomKey> keys;
};

// Samples by their index, whose fields each have one dtype. Any number of threads may fetch at
// once.
class Split {
 public:
  virtual ~Split() = default;

  virtual int64_t size() const = 0;
  virtual bool held() const = 0;  // In memory, so that fetching never waits.

  // Gives `into` the samples, in the order of `indices`.
  virtual absl::Status Fetch(std::span<const int64_t> indices, Fetched& into) const = 0;
};

std::unique_ptr<Split> HeldSplit(std::vector<Batch> runs, std::string uri = "");

// Reads only what is fetched: each run of neighbours, or each piece, at once. The reader is
// streamable.
std::unique_ptr<Split> StreamedSplit(Reader reader, std::vector<TensorType> types);

struct DividedSplit {
  std::unique_ptr<Split> kept;
  std::unique_ptr<Split> held_out;
};

// Holds out one sample, drawn at random, from each of `count` equal stretches. That is fair to a
// split that is sorted by class, and is the same for every seed, so that runs can be compared.
DividedSplit HoldOut(const std::shared_ptr<const Split>& whole, int64_t count);

// Holds out the last `count` samples.
DividedSplit HoldOutLast(const std::shared_ptr<const Split>& whole, int64_t count);

int64_t HeldOutSamples(double fraction, int64_t samples);
// How many of the first `index` samples that holds out, of `count` among `samples`.
int64_t HeldOutBefore(int64_t index, int64_t samples, int64_t count);
inline bool IsHeldOut(int64_t index, int64_t samples, int64_t count) {
  return HeldOutBefore(index + 1, samples, count) > HeldOutBefore(index, samples, count);
}

}  // namespace podring
