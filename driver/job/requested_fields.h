// What a model asks of its data.
#pragma once

#include <absl/status/status.h>

#include "driver/job/model_source.h"

namespace podring {

// Replaces the spec's schema, which has the inputs of any --input flags, by a request for each of
// the model's inputs and labels. A trained model asks for its own columns and classes by name.
absl::Status RequestFields(const ModelSource& source, proto::DataSpec& data);

}  // namespace podring
