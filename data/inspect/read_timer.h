#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "proto/control.pb.h"

namespace podring {

// Times how fast a dataset is read and decoded.
class ReadTimer {
 public:
  // Passes over the training split, or over about the first GiB of its samples. Fails as
  // OpenDataset does.
  absl::StatusOr<proto::Measured::Read> Read(const proto::DataSpec& spec, int threads);

  // Asks the kernel to drop the files of the last Read from its cache. Whether it did shows in the
  // next one's uncached_bytes.
  void Evict() const;

 private:
  std::vector<std::string> files_;
};

}  // namespace podring
