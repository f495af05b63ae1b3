// The files that --files and --archives put in the executors' working folder.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "proto/control.pb.h"

namespace podring {

// Over all files, unpacked. They travel over gRPC to every executor; larger ones belong on a
// volume.
inline constexpr int64_t kMaxJobFilesBytes = int64_t{256} << 20;

struct FileArgument {
  std::string path;
  std::string name;  // In the working folder.
};

// PATH or PATH#NAME, where PATH may be a file://, s3:// or nfs:// URI.
absl::StatusOr<FileArgument> ParseFileArgument(const std::string& argument);

// Reads the files, and unpacks each archive under its name. An error names the argument.
absl::StatusOr<proto::PlaceFiles> ReadJobFiles(std::span<const std::string> files,
                                               std::span<const std::string> archives);

// Whether those that are on this machine can be read. It contacts nothing.
absl::Status CheckLocalJobFiles(std::vector<std::string> files, std::vector<std::string> archives);

}  // namespace podring
