// The folder that --checkpoint-dir names.
//
// It needs no lock, whoever else is writing. A file appears whole or not at all, under a name that
// has its lineage and its step, and two files of one name hold the same state. A writer removes
// only files of its own lineage that are older than one which it has just written, and those that
// the spec names as superseded.
#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include "models/files/checkpoint.h"
#include "proto/control.pb.h"

namespace podring {

std::string NewLineage();

// Of the checkpoint with that file name. Empty for the name of anything else.
std::string CheckpointLineage(std::string_view name);

// As proto::FindCheckpoints describes it. The folder need not exist.
absl::StatusOr<proto::Checkpoints> FindCheckpoints(const std::string& dir);

class CheckpointFolder final : public CheckpointStore {
 public:
  using Warner = std::function<void(const std::string&)>;

  // `warn` hears of damaged files, and on another thread of writes that begin to fail.
  CheckpointFolder(proto::CheckpointSpec spec, std::string lineage, Warner warn);

  void Put(int64_t steps, MakeFile make_file) override;
  absl::Status Flush() override;
  absl::StatusOr<absl::Cord> Newest() override;

 private:
  struct Waiting {
    int64_t steps = 0;
    absl::StatusOr<absl::Cord> file;
  };

  void WriteInTurn(const std::stop_token& stop);
  void Prune(int64_t written);

  const proto::CheckpointSpec spec_;
  const std::string lineage_;
  const Warner warn_;
  bool has_written_ = false;
  std::map<std::string, absl::Time>
      strays_;  // When each version of a temporary file was first seen.

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::optional<Waiting> waiting_;
  bool writing_ = false;
  absl::Status last_write_;
  std::jthread writer_;  // Destruction waits for a write that has begun.
};

}  // namespace podring
