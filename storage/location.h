#pragma once

#include <string_view>

namespace podring::storage {

// The parts of a URI, as views of it. Nothing is percent-decoded: as in Spark and the AWS CLI, a
// path means what it says.
struct Location {
  explicit Location(std::string_view uri);

  bool local() const { return scheme.empty() || scheme == "file" || scheme == "local"; }
  bool s3() const { return scheme == "s3" || scheme == "s3a"; }
  bool nfs() const { return scheme == "nfs"; }

  std::string_view scheme;   // Empty for a plain path.
  std::string_view server;   // A bucket, or HOST[:PORT].
  std::string_view origin;   // All that precedes the path.
  std::string_view path;     // Without a final slash, unless it is the local root.
  std::string_view options;  // From the question mark on. Only nfs:// has any.
};

}  // namespace podring::storage
