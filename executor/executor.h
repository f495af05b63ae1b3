#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "data/inspect/read_timer.h"
#include "executor/data_cache.h"
#include "executor/driver_stream.h"
#include "executor/host_share.h"
#include "executor/preparer.h"
#include "executor/recovery/group_member.h"
#include "executor/training/workspace.h"
#include "proto/control.pb.h"

namespace podring {

// Carries out the driver's commands, as proto/control.proto describes them. For one thread.
class Executor final : ExecutorEnv {
 public:
  struct Options {
    int id = 0;
    // Where it listens for its peers. Port 0 is any free one.
    std::string host;
    int port = 0;
    std::string credentials;
    bool in_pod = false;
    proto::Isa best_isa = proto::PORTABLE;
  };

  // Sends Hello.
  Executor(Options options, DriverStream& driver);

  // Reports the answer or a Failure.
  void Handle(const proto::Command& command);

 private:
  absl::Time Now() override;
  void Send(proto::Report report) override;
  bool CommandWaits() override { return driver_.CommandWaits(); }
  absl::StatusOr<std::unique_ptr<Port>> OpenPort(int64_t generation, bool shared_memory) override;
  bool TakeHostShare(int rank, int executors) override;

  void Warn(const std::string& warning);
  absl::StatusOr<proto::Report> Answer(const proto::Command& command);
  absl::StatusOr<proto::Report> Compute(const proto::Command& command);
  absl::StatusOr<proto::Measured> Measure(const proto::Measure& command);
  absl::StatusOr<std::unique_ptr<Trainer>> NewTrainer(const proto::Fit& fit);
  absl::StatusOr<proto::Prepared> Prepare(const proto::Fit& fit);
  Resources resources();

  const Options options_;
  const std::string host_id_;
  DriverStream& driver_;
  std::atomic<int64_t> serial_ = 0;  // Of the command in hand.

  std::optional<HostShare> host_share_;  // From Setup on, like the next two.
  absl::Duration timeout_;
  int first_executors_ = 1;  // How many the job began with.
  std::optional<proto::Isa> isa_;
  std::optional<Preparer> preparer_;
  ReadTimer read_timer_;
  DataCache cache_;
  absl::Cord weights_;  // For evaluation and prediction.
  GroupMember member_{*this};
};

}  // namespace podring
