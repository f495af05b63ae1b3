#include "driver/coordination/supervisor.h"

#include <absl/cleanup/cleanup.h>
#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "common/range.h"
#include "common/step_times.h"
#include "common/text/counted.h"
#include "driver/coordination/agreement.h"
#include "driver/coordination/balancer.h"
#include "driver/coordination/link_failures.h"

namespace podring {
namespace {

// For further link failures or newcomers, so that one pause does for all of them.
constexpr absl::Duration kGatheringTime = absl::Milliseconds(500);
// Each doubles the patience, in case an executor only needs longer.
constexpr int kMostStandstills = 6;

using States = std::map<int, proto::Halted>;  // By executor.

std::pair<int64_t, int> PositionOf(const proto::Halted& state) {
  return {state.steps(), state.epochs()};
}

// The oldest executor of those that are furthest on.
int Foremost(const States& states) {
  return std::ranges::max_element(states, {},
                                  [](const auto& entry) { return PositionOf(entry.second); })
      ->first;
}

int64_t NewestSteps(const States& states) {
  return states.empty() ? 0 : states.at(Foremost(states)).steps();
}

// Executors of one group may be a step apart, which is the step in flight.
bool Lags(const States& states, int64_t steps) { return NewestSteps(states) < steps - 1; }

template <typename Predicate>
States Only(States states, Predicate keep) {
  std::erase_if(states, [&](const auto& entry) { return !keep(entry.first); });
  return states;
}

class Supervisor {
 public:
  Supervisor(ExecutorPool& pool, const Training& training)
      : pool_(pool),
        training_(training),
        replicas_(training.fit.fit().training().replicas()),
        patience_(3 * absl::Seconds(pool.spec().executor_timeout_seconds())),
        reported_at_(absl::InfiniteFuture()),
        // So that even a checkpoint of one step is taken up.
        known_steps_(training.resumed.steps() > 0 ? training.resumed.steps() + 1 : 0) {}

  absl::StatusOr<Trained> Run() {
    pool_.SetSetupCommand(ExecutorPool::kModel, training_.fit);
    pool_.SetObserver(training_.observer);
    const absl::Cleanup withdraw = [this] {
      pool_.SetObserver(nullptr);
      pool_.ClearSetupCommand(ExecutorPool::kModel);
    };
    ABSL_RETURN_IF_ERROR(pool_.AwaitQuorum());
    ABSL_RETURN_IF_ERROR(RaiseLeast());
    absl::Status status;
    while (status.ok() && !finished_) {
      status = Advance();
      if (status.ok() && !finished_) status = Decide();
    }
    // The other ranks' traces may still be on their way, and come before any answer.
    if (status.ok() && training_.fit.fit().trace_end() > 0) status = HaltAll().status();
    if (status.ok()) return std::move(result_);
    // A state that differs between executors is not worth keeping.
    if ((keeps_checkpoints() || training_.on_salvage) && !absl::IsDataLoss(status)) {
      Salvage(/*diverged=*/absl::IsAborted(status)).IgnoreError();
    }
    return status;
  }

 private:
  bool keeps_checkpoints() const {
    const proto::CheckpointSpec& checkpoints = training_.fit.fit().checkpoints();
    return !checkpoints.dir().empty() && !checkpoints.provisional();
  }
  bool AllPaused() const { return !group_.empty() && paused_.size() == group_.size(); }
  bool Stays(int id) const { return pool_.IsReady(id) && !pool_.IsLeaving(id); }
  int Room(int id) const {
    return pool_.AnswerTo(ExecutorPool::kModel, id).prepared().most_replicas();
  }

  // Survivors can take over only as many replicas as their memory holds.
  absl::Status RaiseLeast() {
    const int room =
        std::ranges::min(pool_.Ready() | std::views::transform([&](int id) { return Room(id); }));
    Cluster::Bounds bounds = pool_.bounds();
    const auto needed = static_cast<int>(CeilDiv(replicas_, room));
    if (needed <= bounds.least) return absl::OkStatus();
    if (needed > pool_.usable_slots()) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "an executor has memory for %d of the %d replicas; raise --executor-memory or "
          "--num-executors, or lower --batch-size",
          room, replicas_));
    }
    bounds.least = needed;
    pool_.SetBounds(bounds);
    return absl::OkStatus();
  }

  // Until training has finished, or waits for a decision.
  absl::Status Advance() {
    while (!finished_ && !AllPaused()) {
      if (!std::exchange(resumed_, false)) {
        ABSL_RETURN_IF_ERROR(Regroup());
      }
      ABSL_RETURN_IF_ERROR(Watch());
    }
    return absl::OkStatus();
  }

  absl::Status Decide() {
    const proto::Paused pause = pause_;
    const absl::StatusOr<proto::Decisions> decided =
        training_.on_pause(pause, [this] { return Peek(); });
    if (!decided.ok()) {
      pool_.Tend().IgnoreError();  // The same cancellation must not cut the salvage short.
      return decided.status();
    }
    proto::Command command;
    proto::Decisions& decision = *command.mutable_resume()->mutable_decisions() = *decided;
    decision.set_through_steps(pause.progress().steps());
    decisions_.MergeFrom(decision);
    reported_at_ = std::max(reported_at_, pool_.Now());
    pool_.Credit(group_);
    ForgetPause();
    resumed_ = std::ranges::all_of(group_, [&](int id) { return pool_.IsReady(id); });
    if (resumed_) join_serial_ = pool_.Broadcast(group_, command);
    return absl::OkStatus();
  }

  // A new group follows the decisions so far, and so comes to the same pause.
  absl::StatusOr<proto::Fitted> Peek() {
    proto::Command command;
    command.mutable_peek();
    while (true) {
      if (const int id = group_.front(); pool_.IsReady(id)) {
        ABSL_ASSIGN_OR_RETURN(ExecutorPool::Answers answers,
                              Ask({id}, command, proto::Report::kFitted, pool_.startup_timeout()));
        if (!answers.empty()) return std::move(*answers.at(id).mutable_fitted());
      }
      ForgetPause();
      ABSL_RETURN_IF_ERROR(Advance());
    }
  }

  void ForgetPause() {
    paused_.clear();
    pause_deadline_ = absl::InfiniteFuture();
  }

  absl::Status Regroup() {
    const std::vector<int> before = std::exchange(group_, {});
    ForgetPause();
    join_serial_ = 0;
    regroup_at_ = absl::InfiniteFuture();
    ABSL_ASSIGN_OR_RETURN(States states, HaltAll());
    const auto was_lost = [&](int id) { return !Stays(id) && !pool_.WasScaledAway(id); };
    const bool lost = std::ranges::any_of(before, was_lost);
    if (std::exchange(broken_, false) || lost) ++result_.recoveries;
    if (std::exchange(stood_still_, false) && !lost) {
      if (++standstills_ == kMostStandstills) {
        return absl::UnavailableError(absl::StrCat(
            "the all-reduce stood still for ", absl::FormatDuration(patience_),
            " though all executors answer; check the network between them, and their storage"));
      }
      patience_ *= 2;
    }
    ABSL_RETURN_IF_ERROR(SeeOff(states));

    hosts_.clear();
    for (const int id : std::views::keys(states)) {
      hosts_.push_back({.executor = id, .most_replicas = Room(id)});
    }
    int room = 0;
    for (const Balancer::Host& host : hosts_) room += host.most_replicas;
    if (room < replicas_ && std::ssize(states) >= pool_.usable_slots()) {
      // It may have been given its share of a host when the job had more executors.
      const int least = std::ranges::min(hosts_, {}, &Balancer::Host::most_replicas).executor;
      return pool_.Evict(least,
                         absl::ResourceExhaustedError(absl::StrCat(
                             pool_.Describe(least),
                             " has too little memory for its replicas; raise --executor-memory")));
    }
    if (std::ssize(states) < pool_.bounds().least || room < replicas_) {
      if (!before.empty()) pool_.Announce(spdlog::level::warn, "training waits for more executors");
      return absl::OkStatus();
    }
    if (Lags(states, known_steps_)) {
      ABSL_RETURN_IF_ERROR(Restore(states));
    }
    // Any wait may have lost one, which Watch then sees.
    if (std::ranges::all_of(std::views::keys(states), [&](int id) { return Stays(id); })) {
      FormGroup(states, before);
    }
    return absl::OkStatus();
  }

  // Evicts those that do not answer in time: their connection lives, but they are stuck.
  absl::StatusOr<ExecutorPool::Answers> Ask(const std::vector<int>& executors,
                                            const proto::Command& command,
                                            proto::Report::KindCase kind, absl::Duration work) {
    const absl::Duration limit = patience_ + work;
    ABSL_ASSIGN_OR_RETURN(
        ExecutorPool::Answers answers,
        pool_.Collect(executors, pool_.Broadcast(executors, command), kind, pool_.Now() + limit,
                      [this](const ExecutorPool::Received& received) { return Take(received); }));
    for (const int id : executors) {
      if (!pool_.IsReady(id)) {
        answers.erase(id);
      } else if (!answers.contains(id)) {
        ABSL_RETURN_IF_ERROR(pool_.Evict(
            id,
            absl::DeadlineExceededError(absl::StrCat(
                pool_.Describe(id), " was stuck for ",
                absl::FormatDuration(absl::Trunc(limit, absl::Seconds(1))),
                "; check its storage, or raise --executor-timeout if a step takes that long"))));
      }
    }
    return answers;
  }

  // An executor notices a command only between two passes.
  absl::Duration LongestPass() const {
    return step_time_ ? 3 * *step_time_ : pool_.startup_timeout();
  }

  proto::Command HaltCommand(const std::vector<int>& executors) {
    proto::Command command;
    result_.shared_memory = pool_.ShareMemory(executors);
    command.mutable_halt()->set_shared_memory(result_.shared_memory);
    return command;
  }

  absl::StatusOr<States> HaltAll() {
    const std::vector<int> executors = pool_.Ready();
    ABSL_ASSIGN_OR_RETURN(
        const ExecutorPool::Answers answers,
        Ask(executors, HaltCommand(executors), proto::Report::kHalted, LongestPass()));
    return AgreedStates(answers);
  }

  // Once one executor has answered with the newest state, a frozen one is not waited for.
  absl::StatusOr<States> HaltInHaste() {
    std::vector<int> missing = pool_.Ready();
    const int64_t serial = pool_.Broadcast(missing, HaltCommand(missing));
    const absl::Time deadline = pool_.Now() + patience_ + LongestPass();
    ExecutorPool::Answers answers;
    States states;
    while (!missing.empty() && pool_.Now() < deadline &&
           (NewestSteps(states) == 0 || Lags(states, known_steps_))) {
      ABSL_ASSIGN_OR_RETURN(
          ExecutorPool::Answers more,
          pool_.Collect(missing, serial, proto::Report::kHalted, pool_.Now() + kGatheringTime,
                        [this](const ExecutorPool::Received& received) { return Take(received); }));
      answers.merge(more);
      std::erase_if(answers, [&](const auto& entry) { return !pool_.IsReady(entry.first); });
      std::erase_if(missing, [&](int id) { return answers.contains(id) || !pool_.IsReady(id); });
      ABSL_ASSIGN_OR_RETURN(states, AgreedStates(answers));
    }
    return states;
  }

  absl::StatusOr<States> AgreedStates(const ExecutorPool::Answers& answers) {
    States states;
    std::map<std::pair<int64_t, int>, proto::Audit> by_position;
    for (const auto& [id, answer] : answers) {
      const proto::Halted& state = states[id] = answer.halted();
      proto::Audit& audit = by_position[PositionOf(state)];
      audit.set_steps(state.steps());
      proto::Audit::Entry& entry = *audit.add_entries();
      entry.set_executor(id);
      entry.set_crc32c(state.crc32c());
    }
    for (const proto::Audit& audit : std::views::values(by_position)) {
      ABSL_RETURN_IF_ERROR(CheckAgreement(audit, pool_));
    }
    known_steps_ = std::max(known_steps_, NewestSteps(states));
    return states;
  }

  // Removes the executors that are leaving or cut off, but not before their state is safe.
  absl::Status SeeOff(States& states) {
    const std::optional<LinkFailures::Verdict> cut_off =
        link_failures_.FindCulprit([&](int id) { return states.contains(id) && Stays(id); });
    // Before the first step, a network that blocks executors is the likely cause.
    const bool has_stepped = reported_.steps() > 0 || pause_.progress().steps() > 0;
    if (cut_off && !has_stepped) return absl::UnavailableError(cut_off->message);
    const States staying =
        Only(states, [&](int id) { return Stays(id) && (!cut_off || cut_off->executor != id); });
    ABSL_RETURN_IF_ERROR(SaveFromAny(states, staying));
    for (const int id : std::views::keys(states)) {
      if (staying.contains(id) || !pool_.IsReady(id)) continue;
      if (pool_.IsLeaving(id)) {
        pool_.Release(id);
      } else {
        ABSL_RETURN_IF_ERROR(pool_.Evict(
            id, absl::UnavailableError(absl::StrCat(
                    pool_.Describe(id), " is cut off from its peers: ", cut_off->message))));
      }
    }
    states = Only(staying, [&](int id) { return pool_.IsReady(id); });
    return absl::OkStatus();
  }

  // Returns whether it worked.
  absl::StatusOr<bool> Save(const States& states) {
    proto::Command command;
    command.mutable_save();
    ABSL_ASSIGN_OR_RETURN(
        const ExecutorPool::Answers answers,
        Ask({Foremost(states)}, command, proto::Report::kSaved, pool_.startup_timeout()));
    return !answers.empty() && answers.begin()->second.saved() &&
           (training_.store == nullptr || training_.store->Flush().ok());
  }

  // If the one that is asked dies first, another may have the state too.
  absl::Status SaveFromAny(States states, const States& staying) {
    while (Lags(staying, NewestSteps(states))) {
      ABSL_ASSIGN_OR_RETURN(const bool saved, Save(states));
      if (saved || pool_.IsReady(Foremost(states))) break;
      states = Only(std::move(states), [&](int id) { return pool_.IsReady(id); });
    }
    return absl::OkStatus();
  }

  // Keeps the last good state of a job that has failed. The loss may show a divergence only some
  // steps after it began, so a job that has diverged goes back to its checkpoint first.
  absl::Status Salvage(bool diverged) {
    ABSL_ASSIGN_OR_RETURN(States states, HaltInHaste());
    if (NewestSteps(states) == 0) return absl::OkStatus();
    const int id = Foremost(states);
    if (diverged) {
      ABSL_RETURN_IF_ERROR(AskToRestore(id, /*rewind=*/true, states));
    }
    states = Only(std::move(states), [&](int other) { return other == id; });
    if (keeps_checkpoints() && pool_.IsReady(id) &&
        NewestSteps(states) > training_.resumed.steps()) {
      ABSL_ASSIGN_OR_RETURN(const bool saved, Save(states));
      if (saved && !diverged) {
        spdlog::info("saved a checkpoint at step {}; the same command goes on from there",
                     NewestSteps(states));
      }
    }
    if (!training_.on_salvage || !pool_.IsReady(id)) return absl::OkStatus();
    proto::Command command;
    command.mutable_salvage();
    ABSL_ASSIGN_OR_RETURN(ExecutorPool::Answers answers,
                          Ask({id}, command, proto::Report::kFitted, pool_.startup_timeout()));
    if (answers.empty()) return absl::OkStatus();
    result_.fitted = std::move(*answers.at(id).mutable_fitted());
    training_.on_salvage(result_);
    return absl::OkStatus();
  }

  // Updates the executor's entry in `states`, unless it is lost meanwhile.
  absl::Status AskToRestore(int id, bool rewind, States& states) {
    absl::Cord file = snapshot_;
    if (file.empty() && training_.store != nullptr) {
      ABSL_ASSIGN_OR_RETURN(file, training_.store->Newest());
    }
    proto::Command command;
    command.mutable_restore()->set_snapshot(file);
    command.mutable_restore()->set_rewind(rewind);
    ABSL_ASSIGN_OR_RETURN(const ExecutorPool::Answers answers,
                          Ask({id}, command, proto::Report::kHalted, pool_.startup_timeout()));
    if (!answers.empty()) states[id] = answers.at(id).halted();
    return absl::OkStatus();
  }

  absl::Status Restore(States& states) {
    const int id = states.begin()->first;
    ABSL_RETURN_IF_ERROR(AskToRestore(id, /*rewind=*/false, states));
    if (!pool_.IsReady(id)) return absl::OkStatus();
    if (Lags(states, known_steps_)) {
      pool_.Announce(
          spdlog::level::warn,
          fmt::format(
              "no executor that had the latest weights is left, so training goes back to step {}",
              NewestSteps(states)));
    }
    known_steps_ = NewestSteps(states);
    return absl::OkStatus();
  }

  // Those that get no replica wait outside the group.
  States DealReplicas(const States& states) {
    shares_ = balancer_.Deal(replicas_, hosts_, pool_.Now());
    return Only(states, [&](int id) { return ShareOf(id) > 0; });
  }

  int ShareOf(int id) const {
    const auto host = std::ranges::lower_bound(hosts_, id, {}, &Balancer::Host::executor);
    return shares_[host - hosts_.begin()];
  }

  void FormGroup(const States& states, const std::vector<int>& before) {
    States members = DealReplicas(states);
    if (Lags(members, NewestSteps(states))) {
      balancer_.Forget();
      members = DealReplicas(states);
    }
    proto::Command command;
    proto::Join& join = *command.mutable_join();
    const int foremost = Foremost(members);
    result_.threads = pool_.spec().executor_cores();
    std::map<int, std::string> ports;
    for (const auto& [id, state] : members) ports[id] = state.port();
    group_ = pool_.AssignRanks(ports, join);
    const auto donor = static_cast<int>(std::ranges::find(group_, foremost) - group_.begin());
    for (const int id : group_) {
      if (PositionOf(members.at(id)) != PositionOf(members.at(foremost))) join.set_donor(donor);
      join.add_replicas(ShareOf(id));
      result_.threads =
          std::min(result_.threads, pool_.AnswerTo(ExecutorPool::kSetup, id).settled().threads());
    }
    const absl::Duration unreported = std::max(pool_.Now() - reported_at_, absl::ZeroDuration());
    join.set_seconds(std::max(reported_.seconds(), training_.resumed.seconds()) +
                     absl::ToDoubleSeconds(unreported));
    join.set_reported_steps(reported_.steps());
    *join.mutable_decisions() = decisions_;
    join.set_patience_seconds(
        absl::ToDoubleSeconds(patience_ + 3 * step_time_.value_or(absl::ZeroDuration())));
    join_serial_ = pool_.BroadcastJoin(group_, command);
    if (group_ != before) AnnounceGroup(NewestSteps(members));
    previous_.reset();
  }

  void AnnounceGroup(int64_t steps) {
    const std::string size = Counted(std::ssize(group_), "executor");
    if (reported_.steps() == 0) {
      pool_.Announce(spdlog::level::debug, "training starts with " + size,
                     Observer::Incident::kJoin);
      joined_.insert(group_.begin(), group_.end());
      return;
    }
    for (const int id : group_) {
      if (!joined_.insert(id).second) continue;
      pool_.Announce(spdlog::level::debug, pool_.Describe(id) + " joins the group",
                     Observer::Incident::kJoin);
    }
    pool_.Announce(spdlog::level::info, fmt::format("going on from step {} with {}", steps, size));
  }

  void ShowExecutors() const {
    using enum ExecutorView::Health;
    if (training_.observer == nullptr) return;
    std::map<int, ExecutorView> others = pool_.Views();
    std::vector<ExecutorView> views;
    Range replicas;
    for (const int id : group_) {
      replicas = {.begin = replicas.end, .end = replicas.end + ShareOf(id)};
      if (auto entry = others.extract(id)) {
        ExecutorView& view = views.emplace_back(std::move(entry.mapped()));
        view.replicas = replicas;
        view.health = balancer_.Slowness(id, pool_.Now()) > 1 ? kSlow : kTraining;
      }
    }
    std::ranges::move(std::views::values(others), std::back_inserter(views));
    training_.observer->OnExecutors(std::move(views));
  }

  // Until training has finished or paused, or it is time to regroup.
  absl::Status Watch() {
    ShowExecutors();
    while (!finished_ && !AllPaused()) {
      if (group_.empty()) ShowExecutors();  // No audit comes to prompt it.
      const std::vector<int> ready = pool_.Ready();
      const auto is_host = [&](int id) {
        return std::ranges::binary_search(hosts_, id, {}, &Balancer::Host::executor);
      };
      const auto is_gone = [&](const Balancer::Host& host) {
        return !pool_.IsReady(host.executor);
      };
      if (std::ranges::any_of(hosts_, is_gone) ||
          std::ranges::any_of(ready, [&](int id) { return pool_.IsLeaving(id); })) {
        break;
      }
      if (!std::ranges::all_of(ready, is_host)) {
        if (group_.empty() || !pool_.ExpectsMore()) break;
        RegroupSoon();
      }
      const absl::Time deadline = std::min(regroup_at_, pause_deadline_);
      if (pool_.Now() >= deadline) break;
      ABSL_ASSIGN_OR_RETURN(std::optional<ExecutorPool::Received> received, pool_.Await(deadline));
      if (received) {
        ABSL_RETURN_IF_ERROR(Take(*received));
      }
    }
    return absl::OkStatus();
  }

  void RegroupSoon() { regroup_at_ = std::min(regroup_at_, pool_.Now() + kGatheringTime); }

  // What an earlier group has done still holds, but its troubles are over.
  absl::Status Take(const ExecutorPool::Received& received) {
    const proto::Report& report = received.report;
    const bool current = report.serial() == join_serial_;
    if (report.has_progress_report()) {
      TakeProgressReport(report.progress_report(), current);
    } else if (report.has_snapshot()) {
      ABSL_RETURN_IF_ERROR(TakeSnapshot(report.snapshot()));
    } else if (report.has_audit()) {
      ABSL_RETURN_IF_ERROR(CheckAgreement(report.audit(), pool_));
      AddStepTimes(report.audit().times(), result_.times);
      if (training_.observer != nullptr) training_.observer->OnStepTimes(report.audit().times());
      if (current) TakePaces(report.audit());
    } else if (report.has_step_trace()) {
      result_.traces.push_back(report.step_trace());
    } else if (report.has_broken() && current) {
      TakeLinkFailure(received.executor, report.broken());
    } else if (report.has_paused() && current) {
      // Those that have paused no longer notice one that is stuck.
      if (paused_.empty()) pause_deadline_ = pool_.Now() + patience_ + LongestPass();
      paused_.insert(received.executor);
      pause_ = report.paused();
      known_steps_ = std::max(known_steps_, pause_.progress().steps());
    } else if (report.has_fitted() && current) {
      result_.fitted = report.fitted();
      finished_ = true;
    }
    return absl::OkStatus();
  }

  void TakeProgressReport(proto::ProgressReport progress_report, bool current) {
    if (previous_ && progress_report.steps() > previous_->steps()) {
      step_time_ = absl::Seconds(progress_report.seconds() - previous_->seconds()) /
                   (progress_report.steps() - previous_->steps());
    }
    previous_ = progress_report;
    known_steps_ = std::max(known_steps_, progress_report.steps());
    if (progress_report.steps() <= reported_.steps()) return;
    // An epoch that is reported again is no proof that this group works.
    if (current && progress_report.steps() > training_.resumed.steps()) {
      pool_.Credit(group_);
      link_failures_.Clear();
      standstills_ = 0;
    }
    progress_report.set_seconds(std::max(progress_report.seconds(), reported_.seconds()));
    reported_ = std::move(progress_report);
    reported_at_ = pool_.Now();
    training_.on_progress_report(reported_);
  }

  absl::Status TakeSnapshot(const absl::Cord& file) {
    const absl::StatusOr<Checkpoint> checkpoint = DecodeCheckpoint(file);
    if (!checkpoint.ok()) {
      return absl::DataLossError(
          absl::StrCat("a state sent to the driver ", checkpoint.status().message()));
    }
    snapshot_ = file;
    if (training_.store != nullptr) {
      training_.store->Put(checkpoint->header.train_state().latest().steps(), [&] { return file; });
    }
    return absl::OkStatus();
  }

  void TakePaces(const proto::Audit& audit) {
    const absl::Time now = pool_.Now();
    balancer_.Observe(audit, now);
    ShowExecutors();
    if (!balancer_.CanImprove(hosts_, shares_, now)) return;
    regroup_at_ = now;
    for (const int id : group_) {
      if (const double slowness = balancer_.Slowness(id, now); slowness > 1) {
        pool_.Announce(
            spdlog::level::warn,
            fmt::format("{} is {:.1f} times as slow as the others, so it gets fewer replicas",
                        pool_.Describe(id), slowness));
      }
    }
  }

  void TakeLinkFailure(int id, const proto::Broken& broken) {
    broken_ = true;
    RegroupSoon();
    if (!broken.has_peer()) {
      stood_still_ = true;
      return;
    }
    link_failures_.Add(id, group_.at(broken.peer()), join_serial_, broken.message());
  }

  ExecutorPool& pool_;
  const Training& training_;
  const int replicas_;
  Trained result_;
  bool finished_ = false;

  // The present group. The hosts are all executors that it was chosen from, by id.
  std::vector<Balancer::Host> hosts_;
  std::vector<int> shares_;  // By host.
  std::vector<int> group_;   // By rank. Empty while there are too few.
  std::set<int> joined_;     // Any group so far.
  int64_t join_serial_ = 0;
  absl::Time regroup_at_;
  bool broken_ = false;
  bool stood_still_ = false;

  proto::Decisions decisions_ = training_.decided;
  proto::Paused pause_;
  std::set<int> paused_;  // Of the present group.
  absl::Time pause_deadline_ = absl::InfiniteFuture();
  bool resumed_ = false;  // Whether that group has just been told to go on.

  Balancer balancer_;
  LinkFailures link_failures_;
  absl::Duration patience_;
  int standstills_ = 0;
  std::optional<absl::Duration> step_time_;
  std::optional<proto::ProgressReport> previous_;

  proto::ProgressReport reported_;  // The furthest.
  absl::Time reported_at_;
  int64_t known_steps_;  // Of the newest state that may still be had.
  absl::Cord snapshot_;  // The last that an executor sent, in case no storage takes it.
};

}  // namespace

absl::StatusOr<Trained> Supervise(ExecutorPool& pool, const Training& training) {
  return Supervisor(pool, training).Run();
}

}  // namespace podring
