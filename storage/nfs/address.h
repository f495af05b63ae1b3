#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace podring::storage {

// The server in nfs://HOST[:PORT]/PATH[?OPTIONS]. The options have libnfs's names.
struct NfsAddress {
  static absl::StatusOr<NfsAddress> Parse(std::string_view uri);

  std::string host;
  int version = 4;
  // Version 3 asks rpcbind for a port that is 0. Version 4 uses 2049.
  int port = 0;
  int mount_port = 0;
  std::optional<uint32_t> uid;
  std::optional<uint32_t> gid;
};

}  // namespace podring::storage
