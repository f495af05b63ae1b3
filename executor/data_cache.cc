#include "executor/data_cache.h"

#include <absl/status/status_macros.h>
#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include <utility>

#include "data/transforms/normalization.h"

namespace podring {

absl::StatusOr<proto::DataInfo> DataCache::Load(const proto::LoadData& command,
                                                const LoadOptions& options) {
  ABSL_RETURN_IF_ERROR(Refresh(command, options));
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

absl::Status DataCache::Refresh(const proto::LoadData& command, const LoadOptions& options) {
  const bool kept = data_ && command.spec().SerializeAsString() == spec_;
  if (kept && command.as_kept()) return absl::OkStatus();
  const absl::Time start = absl::Now();
  const absl::StatusOr<Dataset> dataset = OpenDataset(command.spec());
  std::string version = dataset.ok() ? dataset->Version() : "";
  // Files that are gone leave nothing newer to read.
  if (kept && (dataset.ok() ? version == version_ : absl::IsNotFound(dataset.status()))) {
    return absl::OkStatus();
  }
  Clear();
  ABSL_RETURN_IF_ERROR(dataset.status());
  ABSL_RETURN_IF_ERROR(Read(*dataset, command.spec(), options));
  version_ = std::move(version);
  info_.set_seconds(absl::ToDoubleSeconds(absl::Now() - start));
  return absl::OkStatus();
}

absl::Status DataCache::Read(const Dataset& dataset, const proto::DataSpec& spec,
                             const LoadOptions& options) {
  ABSL_ASSIGN_OR_RETURN(LoadedData data, LoadData(dataset, spec, options));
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
  spdlog::info("loaded {} training and {} test samples from {}", info.train_samples(),
               data.test->size(), spec.uri());
  data_ = std::move(data);
  validates_on_test_ = false;
  spec_ = spec.SerializeAsString();
  info_ = std::move(info);
  return absl::OkStatus();
}

}  // namespace podring
