#pragma once

#include <absl/status/status.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

namespace podring {

struct RemoteFile {
  std::string_view name;
  std::string_view md5;  // In lower-case hexadecimal.
  // Of a gzipped file's contents. If given, a mirror may have compressed them anew.
  std::string_view unpacked_md5;
};

// For each file.
struct DownloadLimits {
  int64_t max_bytes = int64_t{64} << 20;   // It is held in memory until it has been checked.
  std::chrono::seconds stall_timeout{30};  // To connect, and then without progress.
  std::chrono::seconds total_timeout{3600};
};

// Copies `files` from the folder at `base_url` into `output`, except those that are there already
// with the right sum. A file appears only when it is whole and checked.
// - INVALID_ARGUMENT: `base_url` is not HTTP or HTTPS, or `output` cannot be made a folder.
// - ALREADY_EXISTS: without `overwrite`, another file has one of the names. Nothing is written.
// - UNAVAILABLE: a transfer failed, stalled or was too large.
// - DATA_LOSS: a file arrived with the wrong sum.
absl::Status DownloadFiles(std::string_view base_url, std::span<const RemoteFile> files,
                           const std::filesystem::path& output, bool overwrite = false,
                           const DownloadLimits& limits = {});

}  // namespace podring
