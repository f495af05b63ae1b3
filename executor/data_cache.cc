#include "executor/data_cache.h"

#include <absl/status/status_macros.h>
#include <absl/time/clock.h>
#include <malloc.h>
#include <spdlog/spdlog.h>

#include <utility>

#include "data/series/load_series.h"
#include "data/transforms/normalization.h"

namespace podring {

absl::StatusOr<proto::DataInfo> DataCache::Load(const proto::LoadData& command,
                                                const LoadOptions& options) {
  ABSL_RETURN_IF_ERROR(Refresh(command, options));
  command_ = command;
  options_ = options;
  if (validates_on_test_ != command.validates_on_test()) {
    validates_on_test_ = command.validates_on_test();
    std::swap(data_->validation, data_->test);
    std::swap(*info_.mutable_validation_checksums(), *info_.mutable_test_checksums());
  }
  proto::DataInfo info = info_;
  info.set_test_samples(data_->test->size());
  info.set_validation_samples(data_->validation->size());
  for (std::string& note : NormalizationNotes(command.normalization(), *data_)) {
    info.add_notes(std::move(note));
  }
  return info;
}

bool DataCache::MakeRoom() {
  constexpr int64_t kLeastGain = 16 << 20;
  if (!data_ || data_->held_bytes < kLeastGain) return false;
  // A loader leaves part of its bytes to the model, so with these it streams what it can.
  options_.max_bytes = data_->held_bytes;
  const std::string version = version_;
  Clear();
  malloc_trim(0);
  if (!Load(command_, options_).ok() || version_ != version) Clear();
  return data_ && data_->held_bytes < options_.max_bytes;
}

absl::Status DataCache::Refresh(const proto::LoadData& command, const LoadOptions& options) {
  const bool kept = data_ && command.spec().SerializeAsString() == spec_;
  if (kept && command.as_kept()) return absl::OkStatus();
  const absl::Time start = absl::Now();
  const proto::DataSpec& spec = command.spec();
  const bool windowed = spec.schema().has_windowing();
  const absl::StatusOr<Dataset> dataset = windowed ? Dataset() : OpenDataset(spec);
  const absl::StatusOr<SeriesDataset> series = windowed ? OpenSeries(spec) : SeriesDataset();
  const absl::Status& opened = windowed ? series.status() : dataset.status();
  std::string version = !opened.ok() ? "" : windowed ? series->Version() : dataset->Version();
  // Files that are gone leave nothing newer to read.
  if (kept && (opened.ok() ? version == version_ : absl::IsNotFound(opened))) {
    return absl::OkStatus();
  }
  Clear();
  ABSL_RETURN_IF_ERROR(opened);
  ABSL_ASSIGN_OR_RETURN(LoadedData data, windowed ? LoadSeries(*series, spec, options)
                                                  : LoadData(*dataset, spec, options));
  Keep(std::move(data), spec);
  version_ = std::move(version);
  info_.set_seconds(absl::ToDoubleSeconds(absl::Now() - start));
  return absl::OkStatus();
}

void DataCache::Keep(LoadedData data, const proto::DataSpec& spec) {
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
  data_ = std::move(data);
  validates_on_test_ = false;
  spec_ = spec.SerializeAsString();
  info_ = std::move(info);
}

}  // namespace podring
