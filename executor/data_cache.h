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
  // Opens a large dataset again, to stream what it can instead of holding it, and returns whether
  // it now holds less. If that fails, or the files have changed, no dataset is kept.
  bool MakeRoom();
  void Clear() { data_.reset(); }

  // Null unless the last Load succeeded.
  const LoadedData* get() const { return data_ ? &*data_ : nullptr; }

 private:
  absl::Status Refresh(const proto::LoadData& command, const LoadOptions& options);
  void Keep(LoadedData data, const proto::DataSpec& spec);

  std::optional<LoadedData> data_;
  proto::LoadData command_;  // The last Load's, like the next.
  LoadOptions options_;
  std::string spec_;     // Serialized.
  std::string version_;  // Of its files.
  proto::DataInfo info_;
  bool validates_on_test_ = false;
};

}  // namespace podring
