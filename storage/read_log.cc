#include "storage/read_log.h"

#include <algorithm>
#include <atomic>

namespace podring::storage {
namespace {

std::atomic<ReadLog*> open_read_log = nullptr;

}  // namespace

ReadLog::ReadLog() { open_read_log = this; }

ReadLog::~ReadLog() { open_read_log = nullptr; }

void ReadLog::Note(const Entry& file, int64_t bytes) {
  ReadLog* const log = open_read_log;
  if (log == nullptr) return;
  const std::scoped_lock lock(log->mutex_);
  int64_t& total = log->bytes_[file.uri];
  total = std::min(total + bytes, file.size);
}

}  // namespace podring::storage
