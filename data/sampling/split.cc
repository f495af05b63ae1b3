#include "data/sampling/split.h"

#include <absl/status/status_macros.h>
#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <mutex>
#include <numeric>
#include <utility>

#include "common/os/parallel.h"
#include "common/random.h"
#include "storage/uri.h"

namespace podring {
namespace {

// Picking short rows at random is bound by the TLB, unless they lie in huge pages.
void JoinIfNarrow(std::vector<Batch>& runs) {
  constexpr int64_t kMostRowBytes = 512;
  constexpr uintptr_t kPageBytes = 4096;
  if (runs.size() < 2 || runs.front().bytes() > kMostRowBytes * runs.front().size) return;
  const auto has_images = [](const Values& field) { return !field.images.empty(); };
  if (std::ranges::any_of(runs.front().fields, has_images)) return;
  Batch whole = {.fields = std::vector<Values>(runs.front().fields.size())};
  for (const Batch& run : runs) whole.size += run.size;
  for (size_t field = 0; field < whole.fields.size(); ++field) {
    whole.fields[field].dtype = runs.front().fields[field].dtype;
    std::vector<uint8_t>& bytes = whole.fields[field].bytes;
    bytes.reserve(runs.front().fields[field].bytes.size() / runs.front().size * whole.size);
    const uintptr_t offset = reinterpret_cast<uintptr_t>(bytes.data()) % kPageBytes;
    madvise(bytes.data() - offset, bytes.capacity(), MADV_HUGEPAGE);  // Only a hint.
  }
  for (int64_t unreturned = 0; Batch& run : runs) {
    for (size_t field = 0; field < whole.fields.size(); ++field) {
      const std::vector<uint8_t>& more = run.fields[field].bytes;
      whole.fields[field].bytes.insert(whole.fields[field].bytes.end(), more.begin(), more.end());
    }
    // What has been copied goes back to the system, so that nothing is held twice.
    unreturned += std::exchange(run, {}).bytes();
    if (unreturned >= 32 * kRunBytes) {
      malloc_trim(0);
      unreturned = 0;
    }
  }
  runs.resize(1);
  runs.front() = std::move(whole);
}

class Held final : public Split {
 public:
  Held(std::vector<Batch> runs, std::string uri) : runs_(std::move(runs)), uri_(std::move(uri)) {
    JoinIfNarrow(runs_);
    for (Batch& run : runs_) {
      run.origin = uri_;
      starts_.push_back(starts_.back() + run.size);
    }
    stride_bits_ = std::bit_width(starts_.back() / (4 * runs_.size() + 1));
    for (size_t run = 0; run < runs_.size(); ++run) {
      run_near_.resize(CeilDiv(starts_[run + 1], int64_t{1} << stride_bits_), run);
    }
  }

  int64_t size() const override { return starts_.back(); }
  bool held() const override { return true; }

  absl::Status Fetch(std::span<const int64_t> indices, Fetched& into) const override {
    into.samples.resize(indices.size());
    for (size_t i = 0; i < indices.size(); ++i) {
      size_t run = run_near_[indices[i] >> stride_bits_];
      while (starts_[run + 1] <= indices[i]) ++run;
      into.samples[i] = {
          .batch = &runs_[run], .row = indices[i] - starts_[run], .index = indices[i]};
    }
    return absl::OkStatus();
  }

 private:
  std::vector<Batch> runs_;
  std::string uri_;
  std::vector<int64_t> starts_ = {0};
  // The run of every so many samples. An entry for each would outweigh a narrow table.
  std::vector<size_t> run_near_;
  int stride_bits_ = 0;
};

class Streamed final : public Split {
 public:
  Streamed(Reader reader, std::vector<TensorType> types)
      : reader_(std::move(reader)),
        types_(std::move(types)),
        sample_bytes_(BytesOf(types_) + reader_.encoded_bytes()),
        piece_ends_(reader_.description().piece_samples) {
    std::partial_sum(piece_ends_.begin(), piece_ends_.end(), piece_ends_.begin());
  }

  int64_t size() const override { return reader_.description().samples.value_or(0); }
  bool held() const override { return false; }

  absl::Status Fetch(std::span<const int64_t> indices, Fetched& into) const override {
    std::vector<Want> wants(indices.size());
    into.samples.resize(wants.size());
    for (size_t slot = 0; slot < wants.size(); ++slot) {
      wants[slot] = {.index = indices[slot], .slot = slot};
      into.samples[slot] = {
          .batch = into.batch.get(), .row = static_cast<int64_t>(slot), .index = indices[slot]};
    }
    std::ranges::sort(wants, {}, &Want::index);
    into.batch->size = std::ssize(wants);
    into.batch->origin = reader_.description().uri;
    into.batch->fields.resize(types_.size());
    for (size_t field = 0; field < types_.size(); ++field) {
      into.batch->fields[field].dtype = types_[field].dtype;
      into.batch->fields[field].bytes.resize(wants.size() * types_[field].bytes());
      if (reader_.selection()[field].encoded) into.batch->fields[field].images.resize(wants.size());
    }
    if (!piece_ends_.empty()) return ReadPieces(wants, into);
    const std::vector<std::span<const Want>> reads = GroupIntoReads(wants);
    const int threads = storage::IsRemote(reader_.description().uri) ? kRemoteReads : kLocalReads;
    return ParallelFor(std::ssize(reads), threads,
                       [&](int64_t read) { return Read(reads[read], into); });
  }

 private:
  // How many are under way at once, to hide the wait for each.
  static constexpr int kRemoteReads = 8;
  static constexpr int kLocalReads = 4;
  // Reading through a gap this small costs less than another request.
  static constexpr int64_t kMaxGapBytes = 32 << 10;
  static constexpr int64_t kMostKeptBytes = 192 << 20;
  // Reading photos again costs little beside decoding them, and their models need the memory.
  static constexpr int64_t kMostKeptImageBytes = 32 << 20;

  struct Want {
    int64_t index = 0;
    size_t slot = 0;
  };

  std::vector<std::span<const Want>> GroupIntoReads(std::span<const Want> wants) const {
    std::vector<std::span<const Want>> reads;
    while (!wants.empty()) {
      const auto joins = [&](size_t i) {
        return (wants[i].index - wants[i - 1].index - 1) * sample_bytes_ <= kMaxGapBytes &&
               (wants[i].index - wants[0].index) * sample_bytes_ < kRunBytes;
      };
      size_t count = 1;
      while (count < wants.size() && joins(count)) ++count;
      reads.push_back(wants.first(count));
      wants = wants.subspan(count);
    }
    return reads;
  }

  absl::Status Read(std::span<const Want> wants, Fetched& into) const {
    const int64_t first = wants.front().index;
    ABSL_ASSIGN_OR_RETURN(Batch run, reader_.Read({.begin = first, .end = wants.back().index + 1}));
    run.WidenTo(types_);
    return Copy(run, first, wants, into);
  }

  absl::Status ReadPieces(std::span<const Want> wants, Fetched& into) const {
    const std::scoped_lock lock(mutex_);
    const auto take = [&](const Batch& run, int64_t first) {
      const size_t count =
          std::ranges::lower_bound(wants, first + run.size, {}, &Want::index) - wants.begin();
      return Copy(run, first, std::exchange(wants, wants.subspan(count)).first(count), into);
    };
    while (!wants.empty()) {
      const int64_t next = wants.front().index;
      if (next < kept_range_.begin || next >= kept_range_.end) {
        ABSL_RETURN_IF_ERROR(ScanPiece(wants, take));
        continue;
      }
      for (int64_t first = kept_range_.begin; const Batch& run : kept_)
        ABSL_RETURN_IF_ERROR(take(run, std::exchange(first, first + run.size)));
    }
    return absl::OkStatus();
  }

  // That of the first want. The next fetch often begins where this one ends, so the piece is kept,
  // or else as much of it as fits from the last want on.
  absl::Status ScanPiece(std::span<const Want> wants,
                         absl::FunctionRef<absl::Status(const Batch&, int64_t)> take) const {
    const int64_t piece =
        std::ranges::upper_bound(piece_ends_, wants.front().index) - piece_ends_.begin();
    const int64_t most =
        (reader_.encoded_bytes() > 0 ? kMostKeptImageBytes : kMostKeptBytes) / sample_bytes_;
    const int64_t end = piece_ends_[piece];
    int64_t first = end - reader_.description().piece_samples[piece];
    const int64_t last_want =
        std::prev(std::ranges::lower_bound(wants, end, {}, &Want::index))->index;
    const int64_t keep_from = end - first <= most ? first : last_want;
    kept_.clear();
    kept_range_ = {};
    const absl::Status scanned = reader_.Scan(piece, [&](Batch run) -> absl::Status {
      run.WidenTo(types_);
      const int64_t begin = std::exchange(first, first + run.size);
      ABSL_RETURN_IF_ERROR(take(run, begin));
      if (first <= keep_from) return absl::OkStatus();
      kept_range_ = {.begin = kept_.empty() ? begin : kept_range_.begin, .end = first};
      kept_.push_back(std::move(run));
      return kept_range_.size() > most ? absl::CancelledError() : absl::OkStatus();
    });
    return kept_range_.size() > most ? absl::OkStatus() : scanned;
  }

  // From a run that begins with sample `first`.
  absl::Status Copy(const Batch& run, int64_t first, std::span<const Want> wants,
                    Fetched& into) const {
    for (size_t field = 0; field < types_.size(); ++field) {
      if (run.fields[field].dtype != types_[field].dtype) {
        return storage::BadFile(reader_.description().uri,
                                "has changed since it was opened; run the job again");
      }
      const int64_t bytes = types_[field].bytes();
      for (const auto& [index, slot] : wants) {
        if (reader_.selection()[field].encoded) {
          into.batch->fields[field].images[slot] = run.fields[field].images[index - first];
        } else {
          std::memcpy(&into.batch->fields[field].bytes[slot * bytes],
                      run.Row(field, index - first, bytes), bytes);
        }
      }
    }
    return absl::OkStatus();
  }

  Reader reader_;
  std::vector<TensorType> types_;
  int64_t sample_bytes_;             // About, if it has encoded images.
  std::vector<int64_t> piece_ends_;  // Empty if it has random access.
  mutable std::mutex mutex_;
  mutable Range kept_range_;
  mutable std::vector<Batch> kept_;
};

int64_t DrawnFrom(int64_t stretch, int64_t samples, int64_t stretches) {
  const Range range = Range{.end = samples}.Part(stretch, stretches);
  return range.begin + RandomKey(0, RandomUse::kHoldOut).Child(stretch).Below(range.size());
}

// One side of HoldOut.
class Side final : public Split {
 public:
  Side(std::shared_ptr<const Split> whole, int64_t stretches, bool held_out)
      : whole_(std::move(whole)), stretches_(stretches), held_out_(held_out) {}

  int64_t size() const override { return held_out_ ? stretches_ : whole_->size() - stretches_; }
  bool held() const override { return whole_->held(); }

  absl::Status Fetch(std::span<const int64_t> indices, Fetched& into) const override {
    into.indices.resize(indices.size());
    std::ranges::transform(indices, into.indices.begin(),
                           [&](int64_t index) { return held_out_ ? Drawn(index) : Kept(index); });
    return whole_->Fetch(into.indices, into);
  }

 private:
  int64_t Drawn(int64_t stretch) const { return DrawnFrom(stretch, whole_->size(), stretches_); }

  int64_t Kept(int64_t index) const {
    // The first stretches keep one sample more than the rest.
    const int64_t fewer = size() / stretches_;
    const int64_t longer = size() % stretches_;
    const int64_t stretch =
        index < longer * (fewer + 1) ? index / (fewer + 1) : (index - longer) / fewer;
    const int64_t place = index + stretch;
    return place < Drawn(stretch) ? place : place + 1;
  }

  std::shared_ptr<const Split> whole_;
  int64_t stretches_;
  bool held_out_;
};

// One side of HoldOutLast.
class Stretch final : public Split {
 public:
  Stretch(std::shared_ptr<const Split> whole, Range range)
      : whole_(std::move(whole)), range_(range) {}

  int64_t size() const override { return range_.size(); }
  bool held() const override { return whole_->held(); }

  absl::Status Fetch(std::span<const int64_t> indices, Fetched& into) const override {
    into.indices.resize(indices.size());
    std::ranges::transform(indices, into.indices.begin(),
                           [&](int64_t index) { return range_.begin + index; });
    return whole_->Fetch(into.indices, into);
  }

 private:
  std::shared_ptr<const Split> whole_;
  Range range_;
};

}  // namespace

std::unique_ptr<Split> HeldSplit(std::vector<Batch> runs, std::string uri) {
  return std::make_unique<Held>(std::move(runs), std::move(uri));
}

std::unique_ptr<Split> StreamedSplit(Reader reader, std::vector<TensorType> types) {
  return std::make_unique<Streamed>(std::move(reader), std::move(types));
}

DividedSplit HoldOut(const std::shared_ptr<const Split>& whole, int64_t count) {
  return {.kept = std::make_unique<Side>(whole, count, false),
          .held_out = std::make_unique<Side>(whole, count, true)};
}

DividedSplit HoldOutLast(const std::shared_ptr<const Split>& whole, int64_t count) {
  const int64_t cut = whole->size() - count;
  return {.kept = std::make_unique<Stretch>(whole, Range{.end = cut}),
          .held_out = std::make_unique<Stretch>(whole, Range{.begin = cut, .end = whole->size()})};
}

int64_t HeldOutSamples(double fraction, int64_t samples) {
  return std::llround(fraction * samples);
}

int64_t HeldOutBefore(int64_t index, int64_t samples, int64_t count) {
  if (index >= samples) return count;
  // The first stretches have one sample more than the rest.
  const int64_t shorter = samples / count;
  const int64_t longer = samples % count;
  const int64_t stretch =
      index < longer * (shorter + 1) ? index / (shorter + 1) : (index - longer) / shorter;
  return stretch + (DrawnFrom(stretch, samples, count) < index ? 1 : 0);
}

}  // namespace podring
