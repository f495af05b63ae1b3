#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>

#include "data/sampling/load.h"
#include "proto/control.pb.h"

namespace podring {

// The dataset that an executor loaded last, which the next job may well want again.
class DataCache {
 public:
  absl::StatusOr<proto::DataInfo> Load(const proto::LoadData& command, const LoadOptions& options);
  void Clear() { data_.reset(); }

  // Null unless the last Load succeeded.
  const LoadedData* get() const { return data_ ? &*data_ : nullptr; }

 private:
  absl::Status Refresh(const proto::LoadData& command, const LoadOptions& options);
  void Keep(LoadedData data, const proto::DataSpec& spec);

  std::optional<LoadedData> data_;
  std::string spec_;     // Serialized.
  std::string version_;  // Of its files.
  proto::DataInfo info_;
  bool validates_on_test_ = false;
};

}  // namespace podring
