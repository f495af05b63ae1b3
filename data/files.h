// Local files. Every error is one line that names the file.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace podring {

// The path in a plain path or a file:// URI. INVALID_ARGUMENT for any other scheme.
absl::StatusOr<std::filesystem::path> LocalPath(std::string_view uri);

// INVALID_ARGUMENT, as "PATH: COMPLAINT".
absl::Status BadFile(const std::filesystem::path& path, std::string_view complaint);

// A regular file that is open for reading.
class InputFile {
 public:
  // NOT_FOUND if there is none. INVALID_ARGUMENT, without blocking, if it is unreadable or is
  // something else, such as a folder or a FIFO.
  static absl::StatusOr<InputFile> Open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return size_; }

  // Returns the number of bytes read, which is short only at the end of the file.
  absl::StatusOr<size_t> Read(std::span<uint8_t> into);

 private:
  struct Closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  explicit InputFile(std::filesystem::path path) : path_(std::move(path)) {}

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, Closer> file_;
  int64_t size_ = 0;
};

// Fails as InputFile::Open does, and with INVALID_ARGUMENT for a file of more than `max_bytes`.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, int64_t max_bytes);

// Readers see the old file or the whole new one, even after a power cut. A failure leaves the old
// file and nothing else. The folder must exist.
absl::Status WriteFileAtomically(const std::filesystem::path& path, std::string_view contents);

}  // namespace podring
