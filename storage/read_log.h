#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "storage/storage.h"

namespace podring::storage {

// Notes what any thread reads while it lives. There may be one at a time, and no read may be under
// way when it ends.
class ReadLog {
 public:
  ReadLog();
  ReadLog(const ReadLog&) = delete;
  ReadLog& operator=(const ReadLog&) = delete;
  ~ReadLog();

  // For ReadAt.
  static void Note(const Entry& file, int64_t bytes);

  // By URI. A file counts with at most its size, though its head may be read more than once.
  const std::map<std::string, int64_t>& bytes() const { return bytes_; }

 private:
  std::mutex mutex_;
  std::map<std::string, int64_t> bytes_;
};

}  // namespace podring::storage
