// Where the lists that a table pads meet an imported model.
#pragma once

#include <absl/status/status.h>

#include "proto/job.pb.h"
#include "proto/model.pb.h"
#include "proto/schema.pb.h"

namespace podring {

// For a command that fits no encodings, since it does not train: pads the lists of numbers, unless
// the data has encodings already.
void AddListPadding(bool on_kubernetes, proto::DataSpec& data);

// Pads each list of `data` to the length that the model was traced or exported for, and with the
// pad id that the model's own schema has for that column.
void PadListsFor(const proto::SavedModel& model, proto::Schema& data);

// For a loss that podring computes, which would take a label's padding for a target.
absl::Status CheckLabelsUnpadded(const proto::Schema& data);

}  // namespace podring
