#include "data/sampling/resized_split.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "common/os/parallel.h"
#include "data/photos/resizer.h"

namespace podring {
namespace {

// How many stored samples are in memory at once, unless their split holds them.
constexpr size_t kSamplesAtOnce = 16;
// What decodes in a second or two.
constexpr int64_t kMostCheckedSamples = 512;
constexpr int64_t kMostCheckedBytes = 64 << 20;

// All of a sample that does not depend on the step.
struct Decoded {
  Batch row;                  // With evaluation's view of the images,
  std::vector<Photo> photos;  // or else these, for random crops.

  int64_t bytes() const {
    constexpr int64_t kOverhead = 512;
    int64_t sum = row.bytes() + kOverhead;
    for (const Photo& photo : photos) sum += static_cast<int64_t>(photo.image.pixels.capacity());
    return sum;
  }
};

class ResizedSplit final : public Split {
 public:
  ResizedSplit(std::unique_ptr<Split> stored, const Reader& reader, std::vector<TensorType> types,
               std::optional<proto::RandomCrop> crop, int threads)
      : stored_(std::move(stored)),
        resizer_(reader.resizer()),
        uri_(reader.description().uri),
        types_(std::move(types)),
        crop_(std::move(crop)),
        threads_(threads) {}

  int64_t size() const override { return stored_->size(); }
  bool held() const override { return stored_->held(); }

  absl::Status Fetch(std::span<const int64_t> indices, Fetched& into) const override {
    MakeRoom(indices, into);
    const bool random = crop_ && !into.keys.empty();
    // The samples that are held out of a split with random crops are decoded each time.
    const bool keeps = !kept_.empty() && random == crop_.has_value();
    std::vector<int64_t> found;
    std::vector<int64_t> missing;
    for (int64_t slot = 0; slot < std::ssize(indices); ++slot)
      (keeps && Find(indices[slot]) != nullptr ? found : missing).push_back(slot);
    ABSL_RETURN_IF_ERROR(ParallelFor(std::ssize(found), threads_, [&](int64_t i) {
      return Place(*Find(indices[found[i]]), found[i], into);
    }));

    // In the files' order, so that each piece is read once.
    std::ranges::sort(missing, {}, [&](int64_t slot) { return indices[slot]; });
    std::vector<int64_t> wanted(missing.size());
    std::ranges::transform(missing, wanted.begin(), [&](int64_t slot) { return indices[slot]; });
    return DecodeEach(wanted, random, [&](size_t i, Decoded decoded) -> absl::Status {
      ABSL_RETURN_IF_ERROR(Place(decoded, missing[i], into));
      if (keeps) Keep(wanted[i], std::move(decoded));
      return absl::OkStatus();
    });
  }

  // Returns the bytes that it sets aside, going by a few samples: none unless all fit.
  absl::StatusOr<int64_t> KeepIfAllFit(int64_t most_bytes) {
    constexpr int64_t kProbes = 16;
    // Spread over a split that is read by pieces, they would take a pass over it.
    std::vector<int64_t> probes(std::min(kProbes, size()));
    for (int64_t i = 0; i < std::ssize(probes); ++i)
      probes[i] = held() ? i * size() / std::ssize(probes) : i;
    std::vector<int64_t> bytes(probes.size());
    ABSL_RETURN_IF_ERROR(
        DecodeEach(probes, crop_.has_value(), [&](size_t i, const Decoded& decoded) {
          bytes[i] = decoded.bytes();
          return absl::OkStatus();
        }));
    const int64_t all = std::reduce(bytes.begin(), bytes.end()) * size() / std::ssize(probes);
    if (all > most_bytes) return 0;
    kept_.resize(size());
    return room_ = std::min(crop_ ? all + all / 4 : all, most_bytes);
  }

  absl::Status DecodeAll() const {
    std::vector<int64_t> indices(size());
    std::iota(indices.begin(), indices.end(), 0);
    return DecodeEach(indices, crop_.has_value(), [&](size_t i, Decoded decoded) {
      Keep(indices[i], std::move(decoded));
      return absl::OkStatus();
    });
  }

 private:
  void MakeRoom(std::span<const int64_t> indices, Fetched& into) const {
    Batch& batch = *into.batch;
    batch.size = std::ssize(indices);
    batch.origin = uri_;
    batch.fields.resize(types_.size());
    for (size_t field = 0; field < types_.size(); ++field) {
      batch.fields[field].dtype = types_[field].dtype;
      batch.fields[field].bytes.resize(batch.size * types_[field].bytes());
    }
    into.samples.resize(indices.size());
    for (int64_t slot = 0; slot < batch.size; ++slot)
      into.samples[slot] = {.batch = &batch, .row = slot, .index = indices[slot]};
  }

  // Calls `take` with each sample's place in `indices`, on any thread.
  absl::Status DecodeEach(std::span<const int64_t> indices, bool random,
                          absl::FunctionRef<absl::Status(size_t, Decoded)> take) const {
    Fetched stored;
    for (size_t first = 0; first < indices.size(); first += kSamplesAtOnce) {
      ABSL_RETURN_IF_ERROR(stored_->Fetch(
          indices.subspan(first, std::min(kSamplesAtOnce, indices.size() - first)), stored));
      ABSL_RETURN_IF_ERROR(
          ParallelFor(std::ssize(stored.samples), threads_, [&](int64_t i) -> absl::Status {
            ABSL_ASSIGN_OR_RETURN(Decoded decoded, Decode(stored.samples[i], random));
            return take(first + i, std::move(decoded));
          }));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Decoded> Decode(const Sample& sample, bool random) const {
    const Range row = {.begin = sample.row, .end = sample.row + 1};
    Decoded decoded;
    if (random) {
      decoded.row = resizer_->OtherFields(*sample.batch, row);
      ABSL_ASSIGN_OR_RETURN(decoded.photos, resizer_->Decode(*sample.batch, sample.row, &*crop_));
    } else {
      ABSL_ASSIGN_OR_RETURN(decoded.row, resizer_->Resize(*sample.batch, row));
    }
    return decoded;
  }

  absl::Status Place(const Decoded& decoded, int64_t slot, Fetched& into) const {
    for (size_t field = 0; field < types_.size(); ++field) {
      std::ranges::copy(decoded.row.fields[field].bytes,
                        into.batch->fields[field].bytes.begin() + slot * types_[field].bytes());
    }
    if (decoded.photos.empty()) return absl::OkStatus();
    return resizer_->DrawAtRandom(decoded.photos, *crop_, into.keys[slot], *into.batch, slot);
  }

  const Decoded* Find(int64_t index) const {
    const std::scoped_lock lock(mutex_);
    return kept_[index].get();
  }

  void Keep(int64_t index, Decoded decoded) const {
    const std::scoped_lock lock(mutex_);
    if (decoded.bytes() > room_ || kept_[index] != nullptr) return;
    room_ -= decoded.bytes();
    kept_[index] = std::make_unique<const Decoded>(std::move(decoded));
  }

  std::unique_ptr<Split> stored_;
  std::shared_ptr<const Resizer> resizer_;
  std::string uri_;
  std::vector<TensorType> types_;
  std::optional<proto::RandomCrop> crop_;
  int threads_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<const Decoded>> kept_;  // By sample. None is ever dropped.
  mutable int64_t room_ = 0;
};

// Arrow holds several copies of a page, and pyarrow ends a page only after this many rows.
void NoteLargePages(const Reader& reader, std::vector<std::string>& notes) {
  constexpr int64_t kPageRows = 1024;
  constexpr int64_t kCopies = 5;
  constexpr int64_t kNoteworthyBytes = 128 << 20;
  const std::vector<int64_t>& groups = reader.description().piece_samples;
  if (groups.empty()) return;
  const int64_t bytes =
      kCopies * std::min(std::ranges::max(groups), kPageRows) * reader.encoded_bytes();
  if (bytes < kNoteworthyBytes) return;
  notes.push_back(absl::StrFormat(
      "%s has large row groups, and reading them may take %d MiB of each executor's memory; if "
      "that runs short, write it with row_group_size=100, or raise --executor-memory",
      reader.description().uri, bytes >> 20));
}

}  // namespace

absl::Status ResizeOnFetch(const Dataset& dataset, const proto::DataSpec& spec,
                           const LoadOptions& options, LoadedData& data) {
  data.resized = true;
  data.schema = dataset.schema();
  for (const ImageField& image : dataset.train().resizer()->fields()) {
    const auto& dims = FieldsOf(data.schema)[image.index]->dims();
    data.types[image.index] = {.dtype = Resizer::DTypeOf(image),
                               .dims = {dims.begin(), dims.end()}};
  }

  const auto resize = [&](const Reader& reader, std::unique_ptr<Split>& split) -> absl::Status {
    if (split->size() == 0) return absl::OkStatus();
    if (!split->held()) NoteLargePages(reader, data.notes);
    const bool crops = &split == &data.train && spec.has_random_crop();
    auto resized = std::make_unique<ResizedSplit>(
        std::move(split), reader, data.types,
        crops ? std::optional(spec.random_crop()) : std::nullopt, options.threads);
    // A test split is read only once.
    if (&split != &data.test) {
      ABSL_ASSIGN_OR_RETURN(const int64_t bytes,
                            resized->KeepIfAllFit(BytesForImages(options) - data.held_bytes));
      data.held_bytes += bytes;
    }
    if (!spec.test_only() && resized->size() <= kMostCheckedSamples &&
        resized->size() * reader.encoded_bytes() <= kMostCheckedBytes) {
      ABSL_RETURN_IF_ERROR(resized->DecodeAll());
    }
    split = std::move(resized);
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(resize(dataset.train(), data.train));
  if (dataset.validation) {
    ABSL_RETURN_IF_ERROR(resize(*dataset.validation, data.validation));
  }
  return resize(dataset.splits.back(), data.test);
}

}  // namespace podring
