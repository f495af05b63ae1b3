// A trained model as an ONNX file.
#pragma once

#include <absl/status/statusor.h>

#include <string>

#include "proto/model.pb.h"

namespace podring::onnx {

struct Exported {
  std::string bytes;
  std::string expected_input;  // In words, for the user.
};

// The file computes the model's prediction for a batch of any size. It takes what the model takes,
// or with `raw_input` the dataset's own values, which it then transforms as training did.
// A fault is a one-line INVALID_ARGUMENT, written to follow "FILE: ".
absl::StatusOr<Exported> Export(const proto::SavedModel& saved, bool raw_input);

}  // namespace podring::onnx
