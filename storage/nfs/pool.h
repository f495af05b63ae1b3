#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <string>
#include <string_view>

#include "storage/nfs/connection.h"

namespace podring::storage {

// Lends `attempt` a connection to the URI's server, with the URI's path as that connection knows
// it. If the connection breaks, the attempt is made again on a new one, so it must bear repeating.
absl::Status WithNfs(std::string_view uri,
                     absl::FunctionRef<absl::Status(NfsConnection&, std::string path)> attempt);

// The URI's path as the connection knows it. Empty if it lies outside the connection's root.
std::string NfsPath(const NfsConnection& connection, std::string_view uri);

// `error` is the errno of a call that failed.
absl::Status CannotReadNfs(const NfsConnection& connection, std::string_view uri, int error);
absl::Status CannotWriteNfs(const NfsConnection& connection, std::string_view uri, int error);

}  // namespace podring::storage
