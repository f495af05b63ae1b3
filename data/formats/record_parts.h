// What the readers of CSV, TFRecord and packed files have in common.
#pragma once

#include <absl/status/status.h>

#include <bit>
#include <cstring>
#include <span>
#include <string>
#include <utility>

#include "data/formats/source.h"
#include "storage/storage.h"

namespace podring {

static_assert(std::endian::native == std::endian::little, "numbers are stored as in memory");

template <typename Number>
Number LoadNumber(const void* from) {
  Number number{};
  std::memcpy(&number, from, sizeof(number));
  return number;
}

template <typename Number>
void AppendNumber(Number number, std::string& to) {
  to.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

// The only file, or the folder of several. There is at least one.
inline std::string UriOfParts(std::span<const storage::Entry> parts) {
  return parts.size() == 1 ? parts[0].uri : storage::Parent(parts[0].uri);
}

inline absl::Status NoSamples(std::span<const storage::Entry> parts) {
  if (parts.empty()) return absl::InvalidArgumentError("there are no files to read samples from");
  return storage::BadFile(UriOfParts(parts), "has no samples; check the job that wrote it");
}

inline bool IsFull(const Batch& run) { return run.bytes() >= kRunBytes; }

// Hands over what there is of a run, and starts the next.
inline absl::Status Flush(Batch& run, Source::Sink sink) {
  if (run.size == 0) return absl::OkStatus();
  return sink(std::exchange(run, {.fields = std::vector<Values>(run.fields.size())}));
}

}  // namespace podring
