// The YAML file that says how to read a table's columns. docs/tables.md describes it.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "proto/schema.pb.h"

namespace podring {

// INVALID_ARGUMENT names the file, the column and the key.
absl::StatusOr<std::vector<proto::ColumnRule>> ReadSchemaFile(const std::string& uri);

std::string SchemaYaml(const std::vector<proto::ColumnRule>& rules);

}  // namespace podring
