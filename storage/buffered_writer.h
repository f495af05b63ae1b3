#pragma once

#include <absl/status/status.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "storage/storage.h"

namespace podring::storage {

// Hands a file to a server in blocks, each held until the server has it safe. The first failure is
// kept, so that a file with a gap cannot be committed.
class BufferedWriter : public Writer {
 public:
  absl::Status Append(std::string_view bytes) final {
    while (status_.ok() && !bytes.empty()) {
      if (block_.size() == BlockBytes()) {
        status_ = WriteBlock(block_);
        block_.clear();
      }
      const size_t count = std::min(bytes.size(), BlockBytes() - block_.size());
      block_.append(bytes.substr(0, count));
      bytes.remove_prefix(count);
    }
    return status_;
  }

  absl::Status Commit() final {
    if (status_.ok()) status_ = Finish(block_);
    if (!status_.ok()) return status_;
    return std::exchange(status_, absl::FailedPreconditionError("the file is committed already"));
  }

 private:
  virtual size_t BlockBytes() const = 0;
  virtual absl::Status WriteBlock(std::string& block) = 0;
  // `rest` is empty only if the file is.
  virtual absl::Status Finish(std::string& rest) = 0;

  std::string block_;
  absl::Status status_;
};

}  // namespace podring::storage
