#include "driver/coordination/executor_pool.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "common/isa_name.h"
#include "common/rpc/bulk.h"
#include "driver/coordination/rank_order.h"

namespace podring {
namespace {

using Fate = Event::Exited::Fate;

OutgoingCommand Serialized(proto::Command command) {
  return {.bulk = TakeBulk(command),
          .common = std::make_shared<const std::string>(command.SerializeAsString())};
}

// A message gives a cause and then a fix, which a job that goes on does not need.
std::string_view WithoutFix(const absl::Status& cause) {
  return cause.message().substr(0, cause.message().rfind("; "));
}

}  // namespace

ExecutorPool::ExecutorPool(ControlChannel& channel, Cluster& cluster,
                           const proto::ClusterSpec& spec, absl::Duration startup_timeout)
    : channel_(channel),
      cluster_(cluster),
      spec_(spec),
      startup_timeout_(startup_timeout),
      bounds_{.least = spec.min_executors(), .most = spec.num_executors()},
      slots_(spec.num_executors()) {
  proto::Command setup;
  *setup.mutable_setup()->mutable_cluster() = spec;
  SetSetupCommand(kSetup, setup);
  FireTimers().IgnoreError();  // So far there are only launches.
  for (auto& [id, executor] : executors_) executor.awaited = true;
}

void ExecutorPool::Announce(spdlog::level::level_enum level, const std::string& text,
                            Observer::Incident kind) const {
  spdlog::log(level, "{}", text);
  if (observer_ != nullptr) observer_->OnIncident(kind, text);
}

std::map<int, ExecutorView> ExecutorPool::Views() const {
  using enum ExecutorView::Health;
  std::map<int, ExecutorView> views;
  for (const auto& [id, executor] : executors_) {
    if (executor.state == Executor::State::kGone) continue;
    views[id] = {.id = id,
                 .name = Describe(id),
                 .node = cluster_.NodeOf(id),
                 .health = IsReady(id) ? kStandingBy : kStarting,
                 .resident_bytes = executor.resident_bytes,
                 .cpu = executor.hello.cpu(),
                 .libraries = executor.hello.libraries()};
  }
  return views;
}

void ExecutorPool::SetSetupCommand(SetupStep step, const proto::Command& command, Check check) {
  setup_commands_[step] = {
      .version = ++last_serial_, .command = Serialized(command), .check = std::move(check)};
  for (const int id : std::views::keys(executors_)) SendNextSetup(id);
}

void ExecutorPool::ClearSetupCommand(SetupStep step) {
  setup_commands_[step] = {};
  for (const int id : Ready()) {
    if (IsLeaving(id)) Release(id);
  }
}

void ExecutorPool::SetBounds(Cluster::Bounds bounds) {
  bounds_ = bounds;
  cluster_.OfferScaling(bounds);
}

proto::Isa ExecutorPool::PinIsa(proto::Isa cap) {
  if (isa_) return *isa_;
  for (const auto& [id, executor] : executors_) {
    if (executor.state == Executor::State::kAttached)
      cap = std::min(cap, executor.hello.best_isa());
  }
  return isa_.emplace(cap);
}

std::vector<int> ExecutorPool::Ready() const {
  std::vector<int> ready;
  for (const int id : std::views::keys(executors_)) {
    if (IsReady(id)) ready.push_back(id);
  }
  return ready;
}

bool ExecutorPool::IsReady(int executor) const {
  const auto found = executors_.find(executor);
  return found != executors_.end() && found->second.state == Executor::State::kAttached &&
         !found->second.pending;
}

bool ExecutorPool::ExpectsMore() const {
  return std::ranges::any_of(executors_, [&](const auto& entry) {
    return entry.second.state != Executor::State::kGone && !IsReady(entry.first);
  });
}

bool ExecutorPool::AnyBusy() const {
  return std::ranges::any_of(std::views::values(executors_), [](const Executor& executor) {
    return executor.state == Executor::State::kAttached && executor.awaited && executor.pending;
  });
}

bool ExecutorPool::ShareMemory(std::span<const int> executors) const {
  const auto host = [&](int id) { return executors_.at(id).hello.host_id(); };
  return spec_.transport() == proto::ClusterSpec::AUTO &&
         std::ranges::all_of(executors, [&](int id) {
           return !host(id).empty() && host(id) == host(executors.front());
         });
}

std::vector<int> ExecutorPool::AssignRanks(const std::map<int, std::string>& ports,
                                           proto::Join& join) const {
  const auto ids = std::views::keys(ports);
  const RankOrder order = RankOrder::Of(std::vector(ids.begin(), ids.end()),
                                        [&](int id) { return cluster_.NodeOf(id); });
  join.mutable_node_sizes()->Assign(order.node_sizes.begin(), order.node_sizes.end());
  for (const int id : order.executors) join.add_ports(ports.at(id));
  return order.executors;
}

int64_t ExecutorPool::BroadcastJoin(std::span<const int> by_rank, const proto::Command& command) {
  return Broadcast(by_rank, command,
                   [](int rank, proto::Command& own) { own.mutable_join()->set_rank(rank); });
}

const proto::Report& ExecutorPool::AnswerTo(SetupStep step, int executor) const {
  return executors_.at(executor).replies[step].answer;
}

absl::StatusOr<std::optional<ExecutorPool::Received>> ExecutorPool::Await(absl::Time deadline) {
  // Events come first, since a deadline may have passed only because this process stood still.
  std::optional<Event> event = channel_.Await(std::min(deadline, next_timer_));
  if (!event) {
    ABSL_RETURN_IF_ERROR(FireTimers());
    return std::nullopt;
  }
  ABSL_ASSIGN_OR_RETURN(std::optional<Received> received, Handle(*std::move(event)));
  // A replacement does not wait for a gap between events, which a busy driver may never see.
  if (next_timer_ <= Now()) FillSlots();
  return received;
}

absl::Status ExecutorPool::Tend() {
  while (std::optional<Event> event = channel_.Await(Now())) {
    absl::Status status = Handle(*std::move(event)).status();
    if (!status.ok() && !absl::IsCancelled(status)) return status;
  }
  return FireTimers();
}

// Looking at every executor after every event would take quadratic time.
absl::Status ExecutorPool::AwaitQuorum() {
  while (true) {
    std::vector<int> late;
    for (const int id : std::views::keys(executors_)) {
      if (HoldsUpQuorum(id)) late.push_back(id);
    }
    int64_t missing = bounds_.least - std::ssize(Ready());  // An event brings at most one.
    if (late.empty() && missing <= 0) return absl::OkStatus();
    while (!late.empty() || missing > 0) {
      ABSL_RETURN_IF_ERROR(Await(absl::InfiniteFuture()).status());
      --missing;
      while (!late.empty() && !HoldsUpQuorum(late.back())) late.pop_back();
    }
  }
}

int64_t ExecutorPool::Broadcast(std::span<const int> executors, const proto::Command& command,
                                const std::function<void(int rank, proto::Command&)>& customize) {
  const int64_t serial = ++last_serial_;
  OutgoingCommand outgoing = Serialized(command);
  for (int rank = 0; rank < std::ssize(executors); ++rank) {
    outgoing.own.Clear();
    outgoing.own.set_serial(executors_.at(executors[rank]).serial = serial);
    outgoing.own.set_rank(rank);
    outgoing.own.set_executors(static_cast<int>(executors.size()));
    if (customize) customize(rank, outgoing.own);
    channel_.Send(executors[rank], outgoing);
  }
  return serial;
}

absl::StatusOr<ExecutorPool::Answers> ExecutorPool::Collect(std::span<const int> executors,
                                                            int64_t serial,
                                                            proto::Report::KindCase kind,
                                                            absl::Time deadline,
                                                            const Check& on_other) {
  Answers answers;
  const auto is_missing = [&](int id) { return !answers.contains(id) && IsReady(id); };
  for (auto next = executors.begin();;) {
    next = std::find_if(next, executors.end(), is_missing);
    if (next == executors.end()) break;
    const bool late = Now() >= deadline;
    ABSL_ASSIGN_OR_RETURN(std::optional<Received> received, Await(deadline));
    if (!received && late) break;
    if (!received) continue;
    if (received->report.serial() == serial && received->report.kind_case() == kind) {
      answers.emplace(received->executor, std::move(received->report));
    } else if (on_other) {
      ABSL_RETURN_IF_ERROR(on_other(*received));
    }
  }
  return answers;
}

void ExecutorPool::Credit(std::span<const int> executors) {
  for (const int id : executors) slots_.Credit(id);
}

void ExecutorPool::Release(int executor) {
  channel_.Dismiss(executor);
  executors_.at(executor).state = Executor::State::kGone;
  executors_.at(executor).deadline = Now() + cluster_.exit_latency();
  next_timer_ = std::min(next_timer_, executors_.at(executor).deadline);
}

absl::Status ExecutorPool::Evict(int executor, const absl::Status& cause) {
  return OnExit(executor, {.cause = cause, .fate = Fate::kCrashed});
}

std::optional<ExecutorPool::SetupStep> ExecutorPool::NextSetupStep(const Executor& executor) const {
  for (int step = 0; step < kSetupSteps; ++step) {
    const int64_t version = setup_commands_[step].version;
    if (version != 0 && executor.replies[step].version != version)
      return static_cast<SetupStep>(step);
  }
  return std::nullopt;
}

bool ExecutorPool::HoldsUpQuorum(int id) const {
  return !IsLeaving(id) && executors_.at(id).awaited && !IsReady(id);
}

void ExecutorPool::ScheduleTimers() {
  next_timer_ = slots_.NextRefill();
  for (const auto& [id, executor] : executors_) {
    if (executor.state != Executor::State::kAttached) {
      next_timer_ = std::min(next_timer_, executor.deadline);
    }
  }
}

absl::Status ExecutorPool::FireTimers() {
  std::vector<int> overdue;
  for (const auto& [id, executor] : executors_) {
    if (executor.state != Executor::State::kAttached && executor.deadline <= Now()) {
      overdue.push_back(id);
    }
  }
  for (const int id : overdue) {
    ABSL_RETURN_IF_ERROR(OnDeadline(id));
  }
  FillSlots();
  ScheduleTimers();
  return absl::OkStatus();
}

void ExecutorPool::FillSlots() {
  for (; slots_.Fill(next_id_, Now()); ++next_id_) {
    executors_[next_id_].deadline = Now() + startup_timeout_;
    cluster_.Launch(next_id_);
  }
}

absl::Status ExecutorPool::OnDeadline(int id) {
  Executor& executor = executors_.at(id);
  if (executor.state == Executor::State::kGone) {
    return OnExit(id, {.cause = absl::UnavailableError(Describe(id) + " stopped responding")});
  }
  const absl::Status absence = cluster_.ExplainAbsence(id);
  // A job that can go on has time to wait for room.
  const auto needed = [&] { return executor.awaited || std::ssize(Ready()) < bounds_.least; };
  if (!absence.ok() && (!absl::IsResourceExhausted(absence) || needed())) {
    return OnExit(
        id, {.cause = absence, .fate = executor.awaited ? Fate::kCannotStart : Fate::kCrashed});
  }
  executor.deadline = Now() + (absence.ok() ? absl::Seconds(1) : startup_timeout_);
  return absl::OkStatus();
}

void ExecutorPool::SendNextSetup(int id) {
  Executor& executor = executors_.at(id);
  if (executor.state != Executor::State::kAttached || executor.pending) return;
  executor.pending = NextSetupStep(executor);
  if (!executor.pending) {
    executor.awaited = true;
    return;
  }
  const SetupCommand& setup_command = setup_commands_[*executor.pending];
  executor.replies[*executor.pending].version = setup_command.version;
  OutgoingCommand outgoing = setup_command.command;
  outgoing.own.set_serial(executor.serial = ++last_serial_);
  if (executor.pending == kSetup) {
    outgoing.own.mutable_setup()->set_slot(*slots_.Of(id));
    outgoing.own.mutable_setup()->set_slots(slots_.size());
  }
  channel_.Send(id, outgoing);
}

absl::StatusOr<std::optional<ExecutorPool::Received>> ExecutorPool::Handle(Event event) {
  if (const auto* abort = std::get_if<Event::Abort>(&event.what)) return abort->cause;
  if (const auto* scale = std::get_if<Event::Scale>(&event.what)) {
    Scale(scale->executors);
  } else if (!executors_.contains(event.executor)) {
    channel_.Dismiss(event.executor);  // It was given up for dead, and must stay out.
  } else if (const auto* exit = std::get_if<Event::Exited>(&event.what)) {
    ABSL_RETURN_IF_ERROR(OnExit(event.executor, *exit));
  } else if (executors_.at(event.executor).state == Executor::State::kGone) {
    // Only its exit is still of interest.
  } else if (auto* report = std::get_if<proto::Report>(&event.what)) {
    return OnReport({.executor = event.executor, .report = std::move(*report)});
  } else {
    // A lost connection is only a symptom. The slot stays taken until the cause is known.
    Release(event.executor);
  }
  return std::nullopt;
}

absl::StatusOr<std::optional<ExecutorPool::Received>> ExecutorPool::OnReport(Received received) {
  Executor& executor = executors_.at(received.executor);
  const proto::Report& report = received.report;
  const bool current = report.serial() == executor.serial;
  if (report.has_hello()) {
    ABSL_RETURN_IF_ERROR(OnHello(received.executor, report.hello()));
  } else if (report.has_resident_bytes()) {
    executor.resident_bytes = report.resident_bytes();
  } else if (report.has_warning()) {
    spdlog::warn("{}", report.warning());
  } else if (report.has_leaving()) {
    ABSL_RETURN_IF_ERROR(OnLeaving(received.executor));
  } else if (!IsReady(received.executor)) {
    if (current) {
      ABSL_RETURN_IF_ERROR(OnSetupReply(received));
    }
  } else if (!report.has_failure()) {
    return received;
  } else if (current) {
    return FailureOf(received);
  }
  return std::nullopt;
}

absl::Status ExecutorPool::OnHello(int id, const proto::Hello& hello) {
  Executor& executor = executors_.at(id);
  if (executor.state != Executor::State::kStarting) return absl::OkStatus();
  if (isa_ && hello.best_isa() < *isa_) {
    return Evict(id,
                 absl::FailedPreconditionError(absl::StrCat(
                     Describe(id), " lacks the job's instruction set, ", IsaName(*isa_),
                     "; keep to one kind of node with --node-selector, or set PODRING_MAX_ISA")));
  }
  if (cpus_.insert(hello.cpu()).second && cpus_.size() > 1) {
    spdlog::warn(
        "{} has another model of CPU ({}); all executors still hold the same weights, but those "
        "may depend on where each replica ran",
        Describe(id), hello.cpu());
  }
  executor.state = Executor::State::kAttached;
  executor.hello = hello;
  SendNextSetup(id);
  return absl::OkStatus();
}

// Takes the reply to a setup command, or the server's refusal of a Hello.
absl::Status ExecutorPool::OnSetupReply(const Received& received) {
  Executor& executor = executors_.at(received.executor);
  const SetupStep step = executor.pending.value_or(kSetup);
  SetupCommand& setup_command = setup_commands_[step];
  if (!executor.pending || executor.replies[step].version == setup_command.version) {
    absl::Status fault;
    if (received.report.has_failure()) {
      fault = FailureOf(received);
    } else if (setup_command.check) {
      fault = setup_command.check(received);
    }
    if (!fault.ok()) {
      if (!setup_command.accepted || executor.awaited) {
        executor.pending.reset();  // It may serve other work.
        return fault;
      }
      // A latecomer fails where others did not: through its node, or a server that is away for now.
      return OnExit(
          received.executor,
          {.cause = fault, .fate = absl::IsInternal(fault) ? Fate::kTakenAway : Fate::kCrashed});
    }
    setup_command.accepted = true;
    executor.replies[step].answer = received.report;
  }
  executor.pending.reset();
  SendNextSetup(received.executor);
  return absl::OkStatus();
}

absl::Status ExecutorPool::OnLeaving(int id) {
  if (!IsReady(id) || setup_commands_[kModel].version == 0) Release(id);
  return Vacate(id, {.cause = absl::UnavailableError(
                         Describe(id) + " was asked to end (SIGTERM); run the job again")});
}

void ExecutorPool::Scale(int executors) {
  const absl::Status allowed = CheckScale(executors, bounds_);
  if (!allowed.ok() || frozen_) {
    spdlog::warn("{}", frozen_ ? "this work cannot be scaled" : allowed.message());
    return;
  }
  Announce(spdlog::level::info,
           fmt::format("scaling from {} to {} executors", slots_.size(), executors));
  std::vector<int> in_slots;
  for (const int id : std::views::keys(executors_)) {
    if (!IsLeaving(id)) in_slots.push_back(id);
  }
  slots_.Resize(executors, [&](int id) { return IsReady(id) ? 1 : 0; });
  ScheduleTimers();
  for (const int id : in_slots) {
    if (!IsLeaving(id)) continue;
    scaled_away_.insert(id);
    if (executors_.at(id).state == Executor::State::kStarting) {
      OnExit(id, {}).IgnoreError();  // It has no slot, so this costs nothing.
    } else if (!IsReady(id) || setup_commands_[kModel].version == 0) {
      Release(id);
    }
  }
}

absl::Status ExecutorPool::OnExit(int id, const Event::Exited& exit) {
  // The first executors show whether the job can run at all.
  if (exit.fate == Fate::kCannotStart && executors_.at(id).awaited) return exit.cause;
  channel_.Dismiss(id);
  cluster_.Remove(id);
  executors_.erase(id);
  return Vacate(id, exit);
}

absl::Status ExecutorPool::Vacate(int id, const Event::Exited& exit) {
  if (IsLeaving(id)) return absl::OkStatus();
  if (frozen_) return exit.cause;
  const std::optional<int> losses = slots_.Vacate(id, exit.fate == Fate::kCrashed, Now());
  next_timer_ = std::min(next_timer_, slots_.NextRefill());
  if (!losses) {
    Announce(spdlog::level::warn,
             absl::StrCat(WithoutFix(exit.cause), "; asking for a replacement"),
             Observer::Incident::kLoss);
    return absl::OkStatus();
  }
  const std::string verdict = absl::StrFormat("%d executors in a row failed, and the last time %s",
                                              *losses, exit.cause.message());
  if (slots_.usable() < bounds_.least) return {exit.cause.code(), verdict};
  Announce(spdlog::level::warn,
           fmt::format("going on with at most {} of {} executors: {}", slots_.usable(),
                       slots_.size(), verdict),
           Observer::Incident::kLoss);
  return absl::OkStatus();
}

absl::Status ExecutorPool::FailureOf(const Received& received) const {
  const proto::Failure& failure = received.report.failure();
  const auto code = static_cast<absl::StatusCode>(failure.code());
  switch (code) {
    // Faults of the job itself. Only the cluster knows whether it matters who met them.
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kAborted:
      return cluster_.Annotate(received.executor, {code, failure.message()});
    default:
      return {code == absl::StatusCode::kOk ? absl::StatusCode::kUnknown : code,
              absl::StrCat(Describe(received.executor), " failed: ", failure.message())};
  }
}

}  // namespace podring
