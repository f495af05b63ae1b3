// Reading back what training or an import wrote.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>

#include "proto/model.pb.h"

namespace podring {

// The most that one message can hold.
inline constexpr int64_t kMaxModelFileBytes = (int64_t{1} << 31) - 1;

// From an output folder or a .podring file, with `weights` filled in. Neither they nor the graph
// are checked yet. An error names the file.
absl::StatusOr<proto::SavedModel> ReadSavedModel(const std::string& uri);

// As one .podring file, with its weights.
absl::Status WriteSavedModel(const std::string& uri, proto::SavedModel saved);

}  // namespace podring
