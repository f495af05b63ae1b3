#pragma once

#include <absl/status/statusor.h>

#include <list>
#include <string>

#include "data/sampling/load.h"
#include "proto/control.pb.h"

namespace podring {

// The dataset in use, and the few before it, which a session is likely to want again. Those are
// idle, and give way to anything else that needs their memory.
class DataCache {
 public:
  absl::StatusOr<proto::DataInfo> Load(const proto::LoadData& command, const LoadOptions& options);

  // Returns whether there were any.
  bool DropIdle();
  // Drops the idle datasets. If there are none, it opens a large dataset again, to stream what it
  // can. Returns whether it now holds less. If opening fails, or the files have changed, no dataset
  // is in use.
  bool MakeRoom();

  // Null unless the last Load succeeded.
  const LoadedData* get() const { return in_use_ ? &entries_.front().data : nullptr; }
  int64_t held_bytes() const;  // Of all.

 private:
  struct Entry {
    proto::DataSpec spec;
    std::string version;  // Of its files.
    LoadedData data;
    proto::DataInfo info;
    bool validates_on_test = false;
  };

  // Puts the command's dataset first.
  absl::Status Refresh(const proto::LoadData& command, const LoadOptions& options);
  void Keep(LoadedData data, const proto::DataSpec& spec, std::string version);
  void Trim(int64_t most_bytes);

  std::list<Entry> entries_;  // The latest first.
  bool in_use_ = false;
  proto::LoadData command_;  // The last Load's, like the next.
  LoadOptions options_;
};

}  // namespace podring
