#pragma once

#include "storage/storage.h"

namespace podring::storage {

// One kind of storage. The methods are those of storage.h, which checks their arguments.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual absl::StatusOr<Entry> Stat(std::string_view uri) = 0;
  // In any order.
  virtual absl::StatusOr<std::vector<Entry>> List(std::string_view folder) = 0;
  // With one request, or one after another.
  virtual absl::Status ReadAt(const Entry& file, int64_t offset, std::span<uint8_t> into) = 0;
  virtual absl::StatusOr<std::unique_ptr<Writer>> Create(std::string_view uri) = 0;
  virtual absl::Status Move(const Entry& from, std::string_view to) = 0;
  virtual absl::Status Remove(std::string_view uri) = 0;
};

// Each is set up at its first use and never destroyed, as threads may still be reading at exit.
Backend& LocalBackend();
Backend& NfsBackend();
Backend& S3Backend();

}  // namespace podring::storage
