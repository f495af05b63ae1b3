// A message holds at most 2 GiB, and is copied whole on its way. So a large CORD field is taken out
// of its message, sent ahead of it in pieces, and put back on arrival.
#pragma once

#include <absl/status/status.h>
#include <absl/strings/cord.h>
#include <google/protobuf/message.h>

#include "common/os/spool.h"

namespace podring {

// Empty, and the message is unchanged, unless its CORD field is larger than one piece.
absl::Cord TakeBulk(google::protobuf::Message& message);

// Gives the message the pieces that have arrived before it, if any have.
absl::Status PutBulk(Spool& pieces, google::protobuf::Message& message);

}  // namespace podring
