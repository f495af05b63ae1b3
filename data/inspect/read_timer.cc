#include "data/inspect/read_timer.h"

#include <absl/status/status_macros.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>

#include "common/os/parallel.h"
#include "common/os/steady_clock.h"
#include "data/dataset.h"
#include "data/sampling/load.h"
#include "storage/location.h"
#include "storage/read_log.h"

namespace podring {
namespace {

constexpr int64_t kMostTimedBytes = 1 << 30;

int64_t UncachedBytesSoFar() {
  constexpr int64_t kBlockBytes = 512;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_inblock * kBlockBytes;
}

}  // namespace

absl::StatusOr<proto::Measured::Read> ReadTimer::Read(const proto::DataSpec& spec, int threads) {
  const storage::ReadLog log;
  const int64_t uncached = UncachedBytesSoFar();
  const absl::Time start = SteadyNow();
  ABSL_ASSIGN_OR_RETURN(const Dataset dataset, OpenDataset(spec));
  const Reader& reader = dataset.train();
  std::atomic<int64_t> samples = 0;
  std::atomic<int64_t> decoded = 0;
  const auto count = [&](const Batch& run) {
    samples += run.size;
    decoded += run.bytes();
    return decoded < kMostTimedBytes ? absl::OkStatus() : absl::CancelledError();
  };
  absl::Status scanned = ParallelFor(reader.pieces(), ReadingThreads(spec.uri(), threads),
                                     [&](int64_t piece) { return reader.Scan(piece, count); });
  if (!scanned.ok() && decoded < kMostTimedBytes) return scanned;

  proto::Measured::Read read;
  read.set_seconds(absl::ToDoubleSeconds(SteadyNow() - start));
  read.set_samples(samples);
  read.set_uncached_bytes(UncachedBytesSoFar() - uncached);
  files_.clear();
  for (const auto& [uri, bytes] : log.bytes()) {
    files_.push_back(uri);
    read.set_file_bytes(read.file_bytes() + bytes);
  }
  return read;
}

void ReadTimer::Evict() const {
  for (const std::string& uri : files_) {
    const storage::Location location(uri);
    if (!location.local()) continue;
    const int file = open(std::string(location.path).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) continue;
    fdatasync(file);  // Pages that are yet to be written would stay.
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    close(file);
  }
}

}  // namespace podring
