// What `data inspect` says of a table's columns.
#pragma once

#include <string>

#include "proto/table.pb.h"

namespace podring {

void PrintColumnsOf(const proto::TableCensus& census);

// With the columns that `spec` leaves out, too.
std::string SchemaFileOf(const proto::TableCensus& census, const proto::DataSpec& spec);

}  // namespace podring
