#include "data/sampling/split.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <utility>

#include "common/os/parallel.h"
#include "common/random.h"
#include "storage/uri.h"

namespace podring {
namespace {

class Held final : public Split {
 public:
  explicit Held(std::vector<Batch> runs) : runs_(std::move(runs)) {
    samples_.reserve(std::transform_reduce(runs_.begin(), runs_.end(), int64_t{0}, std::plus(),
                                           std::mem_fn(&Batch::size)));
    for (const Batch& run : runs_) {
      for (int64_t row = 0; row < run.size; ++row) samples_.push_back({.batch = &run, .row = row});
    }
  }

  int64_t size() const override { return std::ssize(samples_); }
  bool held() const override { return true; }

  absl::Status Fetch(std::span<const int64_t> indices, Fetched& into) const override {
    into.samples.resize(indices.size());
    for (size_t i = 0; i < indices.size(); ++i) into.samples[i] = samples_[indices[i]];
    return absl::OkStatus();
  }

 private:
  std::vector<Batch> runs_;  // As they were decoded: joining them would take twice the memory.
  std::vector<Sample> samples_;
};

class Streamed final : public Split {
 public:
  Streamed(Reader reader, std::vector<TensorType> types)
      : reader_(std::move(reader)), types_(std::move(types)) {}

  int64_t size() const override { return reader_.random_access()->size(); }
  bool held() const override { return false; }

  absl::Status Fetch(std::span<const int64_t> indices, Fetched& into) const override {
    std::vector<Want> wants(indices.size());
    for (size_t slot = 0; slot < wants.size(); ++slot) {
      wants[slot] = {.index = indices[slot], .slot = slot};
    }
    std::ranges::sort(wants, {}, &Want::index);
    into.samples.resize(wants.size());
    into.batch->size = std::ssize(wants);
    into.batch->fields.resize(types_.size());
    for (size_t field = 0; field < types_.size(); ++field) {
      into.batch->fields[field].dtype = types_[field].dtype;
      into.batch->fields[field].bytes.resize(wants.size() * types_[field].bytes());
    }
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

  struct Want {
    int64_t index = 0;
    size_t slot = 0;
  };

  std::vector<std::span<const Want>> GroupIntoReads(std::span<const Want> wants) const {
    int64_t bytes = 0;
    for (const TensorType& type : types_) bytes += type.bytes();
    std::vector<std::span<const Want>> reads;
    while (!wants.empty()) {
      const auto joins = [&](size_t i) {
        return (wants[i].index - wants[i - 1].index - 1) * bytes <= kMaxGapBytes &&
               (wants[i].index - wants[0].index) * bytes < kRunBytes;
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
    for (size_t field = 0; field < types_.size(); ++field) {
      run.fields[field].WidenTo(types_[field].dtype);
      if (run.fields[field].dtype != types_[field].dtype) {
        return storage::BadFile(reader_.description().uri,
                                "has changed since it was opened; run the job again");
      }
      const int64_t bytes = types_[field].bytes();
      for (const auto& [index, slot] : wants) {
        std::memcpy(&into.batch->fields[field].bytes[slot * bytes],
                    run.Row(field, index - first, bytes), bytes);
        into.samples[slot] = {.batch = into.batch.get(), .row = static_cast<int64_t>(slot)};
      }
    }
    return absl::OkStatus();
  }

  Reader reader_;
  std::vector<TensorType> types_;
};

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
  int64_t Drawn(int64_t stretch) const {
    const Range range = Range{.end = whole_->size()}.Part(stretch, stretches_);
    return range.begin + RandomKey(0, RandomUse::kHoldOut).Child(stretch).Below(range.size());
  }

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

}  // namespace

std::unique_ptr<Split> HeldSplit(std::vector<Batch> runs) {
  return std::make_unique<Held>(std::move(runs));
}

std::unique_ptr<Split> StreamedSplit(Reader reader, std::vector<TensorType> types) {
  return std::make_unique<Streamed>(std::move(reader), std::move(types));
}

DividedSplit HoldOut(const std::shared_ptr<const Split>& whole, int64_t count) {
  return {.kept = std::make_unique<Side>(whole, count, false),
          .held_out = std::make_unique<Side>(whole, count, true)};
}

}  // namespace podring
