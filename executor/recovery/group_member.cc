#include "executor/recovery/group_member.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "executor/collective/all_gather.h"

namespace podring {
namespace {

proto::Broken BrokenBy(const absl::Status& failure) {
  proto::Broken broken;
  broken.set_message(failure.message());
  if (const std::optional<int> peer = FailedPeer(failure)) broken.set_peer(*peer);
  return broken;
}

bool IsConsistent(const proto::Join& join) {
  const int executors = join.replicas_size();
  return Range{.end = executors}.contains(join.rank()) && join.ports_size() == executors &&
         std::reduce(join.node_sizes().begin(), join.node_sizes().end()) == executors &&
         std::ranges::min(join.replicas()) > 0 && std::ranges::min(join.node_sizes()) > 0;
}

// The port stays open after a failure, or its peers would take this executor for the cause.
absl::StatusOr<proto::Report> AnswerAfter(absl::StatusOr<proto::Report> training) {
  proto::Report answer;
  if (absl::IsUnavailable(training.status())) {
    *answer.mutable_broken() = BrokenBy(training.status());
  } else if (absl::IsCancelled(training.status())) {
    answer.mutable_done();
  } else {
    return training;
  }
  return answer;
}

}  // namespace

proto::Report ReportOf(absl::StatusOr<proto::Report> answer) {
  if (answer.ok()) return *std::move(answer);
  proto::Report report;
  report.mutable_failure()->set_code(answer.status().raw_code());
  report.mutable_failure()->set_message(answer.status().message());
  return report;
}

bool GroupMember::Handles(const proto::Command& command) {
  return command.has_halt() || command.has_restore() || command.has_save() ||
         command.has_salvage() || command.has_join() || command.has_peek() || command.has_resume();
}

absl::StatusOr<proto::Report> GroupMember::Answer(const proto::Command& command) {
  proto::Report answer;
  answer.mutable_done();
  if (command.has_halt()) {
    group_.reset();
    port_.reset();
    ABSL_ASSIGN_OR_RETURN(port_, env_.OpenPort(command.serial(), command.halt().shared_memory()));
    *answer.mutable_halted() = Describe();
  } else if (command.has_restore() && port_ && loop_) {
    ABSL_RETURN_IF_ERROR(loop_->Restore(command.restore()));
    *answer.mutable_halted() = Describe();
  } else if (command.has_save() && loop_) {
    answer.set_saved(loop_->Save());
  } else if (command.has_salvage() && loop_) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_fitted(), loop_->Salvage());
  } else if (command.has_peek() && loop_) {
    ABSL_ASSIGN_OR_RETURN(*answer.mutable_fitted(), loop_->Peek());
  } else if (command.has_join() && port_) {
    return AnswerAfter(Join(command.join()));
  } else if (command.has_resume() && group_ && loop_) {
    return AnswerAfter(loop_->Resume(command.resume(), *group_));
  } else {
    return OutOfOrder();
  }
  return answer;
}

proto::Halted GroupMember::Describe() const {
  proto::Halted halted = loop_ ? loop_->Describe() : proto::Halted();
  halted.set_port(port_->address());
  return halted;
}

absl::StatusOr<proto::Report> GroupMember::Join(const proto::Join& join) {
  if (group_) return absl::UnavailableError("its port has served a group already");
  if (!IsConsistent(join)) {
    return absl::InternalError("the driver sent a group that has no place for this executor");
  }
  const ProcessGroup& group = group_.emplace(
      ProcessGroup{.placement = Placement::OfShares(join.rank(), join.replicas()),
                   .links = port_.get(),
                   .topology = std::make_shared<Topology>(join.rank(), join.node_sizes()),
                   .dissolved = [&env = env_] { return env.CommandWaits(); },
                   .poll_period = env_.poll_period(),
                   .patience = absl::Seconds(join.patience_seconds())});
  const bool spin = env_.TakeHostShare(join.rank(), join.replicas_size());
  std::vector<Port::Peer> peers;
  for (const int rank : group.topology->peers()) peers.push_back({rank, join.ports(rank)});
  if (!peers.empty()) {
    ABSL_RETURN_IF_ERROR(port_->Connect(join.rank(), peers, spin));
  }
  if (loop_) return loop_->Continue(join, group);
  ABSL_RETURN_IF_ERROR(GatherFromEach(group, join.rank()).status());
  proto::Report answer;
  answer.mutable_done();
  return answer;
}

}  // namespace podring
