#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>

#include "executor/recovery/training_loop.h"
#include "proto/control.pb.h"

namespace podring {

// What an executor tells the driver of a command: its answer, or why it has none.
proto::Report ReportOf(absl::StatusOr<proto::Report> answer);

inline absl::Status OutOfOrder() {
  return absl::InternalError("the driver sent a command out of order");
}

// An executor as a member of one group after another. It answers Halt, Restore, Save, Salvage,
// Join, Peek and Resume, as proto/control.proto describes them.
class GroupMember {
 public:
  explicit GroupMember(ExecutorEnv& env) : env_(env) {}

  static bool Handles(const proto::Command& command);

  // Null to hold no state of training.
  void Hold(std::unique_ptr<TrainingLoop> loop) { loop_ = std::move(loop); }

  absl::StatusOr<proto::Report> Answer(const proto::Command& command);

  // Of the last Join, until the next Halt.
  const std::optional<ProcessGroup>& group() const { return group_; }

 private:
  proto::Halted Describe() const;
  absl::StatusOr<proto::Report> Join(const proto::Join& join);

  ExecutorEnv& env_;
  std::unique_ptr<Port> port_;
  std::optional<ProcessGroup> group_;
  std::unique_ptr<TrainingLoop> loop_;
};

}  // namespace podring
