#include "executor/data_cache.h"

#include <absl/status/status_macros.h>
#include <absl/time/clock.h>
#include <malloc.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <utility>

#include "data/series/load_series.h"
#include "data/transforms/normalization.h"

namespace podring {
namespace {

constexpr size_t kMostOfAKind = 4;

// A trained model asks for the fields as the data has settled them.
bool Serves(proto::DataSpec kept, const proto::Schema& settled, const proto::DataSpec& wanted) {
  const std::string request = wanted.SerializeAsString();
  if (kept.SerializeAsString() == request) return true;
  *kept.mutable_schema() = settled;
  return kept.SerializeAsString() == request;
}

}  // namespace

absl::StatusOr<proto::DataInfo> DataCache::Load(const proto::LoadData& command,
                                                const LoadOptions& options) {
  in_use_ = false;
  ABSL_RETURN_IF_ERROR(Refresh(command, options));
  in_use_ = true;
  command_ = command;
  options_ = options;
  Entry& entry = entries_.front();
  Trim(std::max(entry.data.held_bytes, options.max_bytes / 2));
  if (std::exchange(entry.validates_on_test, command.validates_on_test()) !=
      command.validates_on_test()) {
    std::swap(entry.data.validation, entry.data.test);
    std::swap(*entry.info.mutable_validation_checksums(), *entry.info.mutable_test_checksums());
  }
  proto::DataInfo info = entry.info;
  entry.info.clear_seconds();
  info.set_test_samples(entry.data.test->size());
  info.set_validation_samples(entry.data.validation->size());
  for (std::string& note : NormalizationNotes(command.normalization(), entry.data)) {
    info.add_notes(std::move(note));
  }
  return info;
}

bool DataCache::DropIdle() {
  const size_t kept = in_use_ ? 1 : 0;
  if (entries_.size() == kept) return false;
  entries_.resize(kept);
  malloc_trim(0);
  return true;
}

bool DataCache::MakeRoom() {
  constexpr int64_t kLeastGain = 16 << 20;
  if (DropIdle()) return in_use_;
  if (held_bytes() < kLeastGain) return false;
  // A loader leaves part of its bytes to the model, so with these it streams what it can.
  options_.max_bytes = held_bytes();
  const std::string version = entries_.front().version;
  entries_.clear();
  malloc_trim(0);
  in_use_ = Load(command_, options_).ok() && entries_.front().version == version;
  return in_use_ && held_bytes() < options_.max_bytes;
}

int64_t DataCache::held_bytes() const {
  int64_t bytes = 0;
  for (const Entry& entry : entries_) bytes += entry.data.held_bytes;
  return bytes;
}

absl::Status DataCache::Refresh(const proto::LoadData& command, const LoadOptions& options) {
  const proto::DataSpec& spec = command.spec();
  const auto found = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return Serves(entry.spec, entry.data.schema, spec); });
  const bool kept = found != entries_.end();
  if (kept) entries_.splice(entries_.begin(), entries_, found);
  if (kept && command.as_kept()) return absl::OkStatus();
  const absl::Time start = absl::Now();
  const bool windowed = spec.schema().has_windowing();
  const absl::StatusOr<Dataset> dataset = windowed ? Dataset() : OpenDataset(spec);
  const absl::StatusOr<SeriesDataset> series = windowed ? OpenSeries(spec) : SeriesDataset();
  const absl::Status& opened = windowed ? series.status() : dataset.status();
  std::string version = !opened.ok() ? "" : windowed ? series->Version() : dataset->Version();
  // Files that are gone leave nothing newer to read.
  if (kept && (opened.ok() ? version == found->version : absl::IsNotFound(opened))) {
    return absl::OkStatus();
  }
  if (kept) entries_.erase(found);
  ABSL_RETURN_IF_ERROR(opened);

  const auto load = [&] {
    const LoadOptions left = {.max_bytes = options.max_bytes - held_bytes(),
                              .threads = options.threads};
    return windowed ? LoadSeries(*series, spec, left) : LoadData(*dataset, spec, left);
  };
  const auto is_held = [](const LoadedData& data) {
    return data.train->held() && data.validation->held() && data.test->held();
  };
  Trim(options.max_bytes / 2);
  absl::StatusOr<LoadedData> data = load();
  // Idle datasets must not decide whether this one fits.
  if (!(data.ok() && is_held(*data)) && held_bytes() > options.max_bytes / 100 && DropIdle()) {
    data = LoadedData();
    data = load();
  }
  ABSL_RETURN_IF_ERROR(data.status());
  Keep(*std::move(data), spec, std::move(version));
  entries_.front().info.set_seconds(absl::ToDoubleSeconds(absl::Now() - start));
  return absl::OkStatus();
}

void DataCache::Keep(LoadedData data, const proto::DataSpec& spec, std::string version) {
  proto::DataInfo info;
  *info.mutable_schema() = data.schema;
  info.set_classes(data.classes);
  info.set_train_samples(data.train->size());

  if (spec.measures_labels()) {
    info.set_unused_label_size(LabelSize(ReadCatalog(spec).value_or(proto::Catalog())));
  }

  info.set_floats(data.types.front().dtype != DType::kUInt8);
  if (data.crc32c) info.set_crc32c(*data.crc32c);
  *info.mutable_train_checksums() = data.train_checksums;
  *info.mutable_validation_checksums() = data.validation_checksums;
  *info.mutable_test_checksums() = data.test_checksums;
  info.set_ambiguous_classes(data.ambiguous_classes);
  info.set_streamed(!data.train->held());
  info.mutable_notes()->Add(data.notes.begin(), data.notes.end());
  info.mutable_window_examples()->Add(data.window_examples.begin(), data.window_examples.end());
  spdlog::info("loaded {} training and {} test samples from {}", info.train_samples(),
               data.test->size(), spec.uri());
  entries_.push_front({.spec = spec,
                       .version = std::move(version),
                       .data = std::move(data),
                       .info = std::move(info)});
}

void DataCache::Trim(int64_t most_bytes) {
  while (!entries_.empty() && held_bytes() > most_bytes) entries_.pop_back();
  // Counted by kind, so that many small predictions do not push the training data out.
  std::array<size_t, 2> seen = {};
  entries_.remove_if(
      [&](const Entry& entry) { return ++seen.at(entry.spec.test_only() ? 1 : 0) > kMostOfAKind; });
}

}  // namespace podring
