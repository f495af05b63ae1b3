// Chooses the length to which each list of numbers is padded, for a model of the user's own.
#pragma once

#include "proto/job.pb.h"
#include "proto/table.pb.h"

namespace podring {

// Makes room in the training split's census for the lists of the test and validation splits, which
// it reads. What has an item for each item of another list, as a mask has, gets that list's length.
void SettleListLengths(const proto::DataSpec& spec, proto::TableCensus& census);

}  // namespace podring
