#include "executor/data_cache.h"

#include <absl/status/status_macros.h>
#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include <utility>

#include "data/normalization.h"

namespace podring {

absl::StatusOr<proto::DataInfo> DataCache::Load(const proto::LoadData& command,
                                                const LoadOptions& options) {
  if (!data_ || command.spec().SerializeAsString() != spec_) {
    ABSL_RETURN_IF_ERROR(Read(command.spec(), options));
  }
  if (validates_on_test_ != command.validates_on_test()) {
    validates_on_test_ = command.validates_on_test();
    std::swap(data_->validation, data_->test);
  }
  proto::DataInfo info = info_;
  info.set_test_samples(data_->test->size());
  info.set_validation_samples(data_->validation->size());
  for (std::string& note : NormalizationNotes(command.normalization(), *data_)) {
    info.add_notes(std::move(note));
  }
  return info;
}

absl::Status DataCache::Read(const proto::DataSpec& spec, const LoadOptions& options) {
  Clear();
  const absl::Time start = absl::Now();
  ABSL_ASSIGN_OR_RETURN(LoadedData data, LoadData(spec, options));
  proto::DataInfo info;
  *info.mutable_shape() = data.shape.ToProto();
  info.set_classes(data.classes);
  info.set_train_samples(data.train->size());
  info.set_target_size(data.target_size);
  info.mutable_class_names()->Add(data.class_names.begin(), data.class_names.end());
  info.set_floats(data.type == ValueType::kFloat);
  if (data.crc32c) info.set_crc32c(*data.crc32c);
  info.set_streamed(!data.train->held());
  info.set_seconds(absl::ToDoubleSeconds(absl::Now() - start));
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
