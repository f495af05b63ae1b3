#include "driver/coordination/roster.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "common/isa_name.h"
#include "driver/coordination/ring_order.h"

namespace podring {
namespace {

using Fate = Event::Exited::Fate;

std::shared_ptr<const std::string> Serialized(const proto::Command& command) {
  return std::make_shared<const std::string>(command.SerializeAsString());
}

// A message gives a cause and then a fix, which a job that goes on does not need.
std::string_view WithoutFix(const absl::Status& cause) {
  return cause.message().substr(0, cause.message().rfind("; "));
}

}  // namespace

Roster::Roster(Switchboard& switchboard, Cluster& cluster, const proto::ClusterSpec& spec,
               absl::Duration startup_timeout)
    : switchboard_(switchboard),
      cluster_(cluster),
      spec_(spec),
      startup_timeout_(startup_timeout),
      bounds_{.least = spec.min_executors(), .most = spec.num_executors()},
      seats_(spec.num_executors()) {
  proto::Command setup;
  *setup.mutable_setup()->mutable_cluster() = spec;
  Brief(kSetup, setup);
  DoChores().IgnoreError();  // So far there are only launches.
  for (auto& [id, executor] : executors_) executor.awaited = true;
}

void Roster::Announce(spdlog::level::level_enum level, const std::string& text,
                      Observer::Incident kind) const {
  spdlog::log(level, "{}", text);
  if (observer_ != nullptr) observer_->OnIncident(kind, text);
}

std::map<int, ExecutorView> Roster::Views() const {
  using enum ExecutorView::Health;
  std::map<int, ExecutorView> views;
  for (const auto& [id, executor] : executors_) {
    if (executor.state == Executor::State::kGone) continue;
    views[id] = {.id = id,
                 .name = Describe(id),
                 .node = cluster_.NodeOf(id),
                 .health = IsReady(id) ? kStandingBy : kStarting};
  }
  return views;
}

void Roster::Brief(Topic topic, const proto::Command& command, Check check) {
  briefings_[topic] = {
      .version = ++last_serial_, .command = Serialized(command), .check = std::move(check)};
  for (const int id : std::views::keys(executors_)) BriefNext(id);
}

void Roster::Withdraw(Topic topic) {
  briefings_[topic] = {};
  for (const int id : Ready()) {
    if (IsLeaving(id)) Release(id);
  }
}

void Roster::SetBounds(Cluster::Bounds bounds) {
  bounds_ = bounds;
  cluster_.OfferScaling(bounds);
}

proto::Isa Roster::PinIsa(proto::Isa cap) {
  if (isa_) return *isa_;
  for (const auto& [id, executor] : executors_) {
    if (executor.state == Executor::State::kAttached)
      cap = std::min(cap, executor.hello.best_isa());
  }
  return isa_.emplace(cap);
}

std::vector<int> Roster::Ready() const {
  std::vector<int> ready;
  for (const int id : std::views::keys(executors_)) {
    if (IsReady(id)) ready.push_back(id);
  }
  return ready;
}

bool Roster::IsReady(int executor) const {
  const auto found = executors_.find(executor);
  return found != executors_.end() && found->second.state == Executor::State::kAttached &&
         !found->second.studying;
}

bool Roster::ExpectsMore() const {
  return std::ranges::any_of(executors_, [&](const auto& entry) {
    return entry.second.state != Executor::State::kGone && !IsReady(entry.first);
  });
}

bool Roster::ShareMemory(std::span<const int> executors) const {
  const auto host = [&](int id) { return executors_.at(id).hello.host_id(); };
  return spec_.transport() == proto::ClusterSpec::AUTO &&
         std::ranges::all_of(executors, [&](int id) {
           return !host(id).empty() && host(id) == host(executors.front());
         });
}

std::vector<int> Roster::InRingOrder(std::span<const int> executors) const {
  return RingOrder(executors, [&](int id) { return cluster_.NodeOf(id); });
}

const proto::Report& Roster::AnswerTo(Topic topic, int executor) const {
  return executors_.at(executor).lessons[topic].answer;
}

absl::StatusOr<std::optional<Roster::Heard>> Roster::Await(absl::Time deadline) {
  // Events come first, since a deadline may have passed only because this process stood still.
  std::optional<Event> event = switchboard_.Await(std::min(deadline, next_chore_));
  if (event) return Handle(*std::move(event));
  ABSL_RETURN_IF_ERROR(DoChores());
  return std::nullopt;
}

// Looking at every executor after every event would take quadratic time.
absl::Status Roster::AwaitQuorum() {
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

int64_t Roster::Tell(std::span<const int> executors, const proto::Command& command,
                     const std::function<void(int rank, proto::Command&)>& tailor) {
  const int64_t serial = ++last_serial_;
  Order order = {.common = Serialized(command)};
  for (int rank = 0; rank < std::ssize(executors); ++rank) {
    order.own.Clear();
    order.own.set_serial(executors_.at(executors[rank]).serial = serial);
    order.own.set_rank(rank);
    order.own.set_executors(static_cast<int>(executors.size()));
    if (tailor) tailor(rank, order.own);
    switchboard_.Send(executors[rank], order);
  }
  return serial;
}

absl::StatusOr<Roster::Answers> Roster::Collect(std::span<const int> executors, int64_t serial,
                                                proto::Report::KindCase kind, absl::Time deadline,
                                                const Check& overhear) {
  Answers answers;
  const auto is_missing = [&](int id) { return !answers.contains(id) && IsReady(id); };
  for (auto next = executors.begin();;) {
    next = std::find_if(next, executors.end(), is_missing);
    if (next == executors.end()) break;
    const bool late = Now() >= deadline;
    ABSL_ASSIGN_OR_RETURN(std::optional<Heard> heard, Await(deadline));
    if (!heard && late) break;
    if (!heard) continue;
    if (heard->report.serial() == serial && heard->report.kind_case() == kind) {
      answers.emplace(heard->executor, std::move(heard->report));
    } else if (overhear) {
      ABSL_RETURN_IF_ERROR(overhear(*heard));
    }
  }
  return answers;
}

void Roster::Credit(std::span<const int> executors) {
  for (const int id : executors) seats_.Credit(id);
}

void Roster::Release(int executor) {
  switchboard_.Dismiss(executor);
  executors_.at(executor).state = Executor::State::kGone;
  executors_.at(executor).deadline = Now() + cluster_.exit_latency();
  next_chore_ = std::min(next_chore_, executors_.at(executor).deadline);
}

absl::Status Roster::Evict(int executor, const absl::Status& cause) {
  return Bury(executor, {.cause = cause, .fate = Fate::kCrashed});
}

std::optional<Roster::Topic> Roster::NextTopic(const Executor& executor) const {
  for (int topic = 0; topic < kTopics; ++topic) {
    const int64_t version = briefings_[topic].version;
    if (version != 0 && executor.lessons[topic].version != version)
      return static_cast<Topic>(topic);
  }
  return std::nullopt;
}

bool Roster::HoldsUpQuorum(int id) const {
  return !IsLeaving(id) && executors_.at(id).awaited && !IsReady(id);
}

void Roster::PlanChores() {
  next_chore_ = seats_.NextRefill();
  for (const auto& [id, executor] : executors_) {
    if (executor.state != Executor::State::kAttached) {
      next_chore_ = std::min(next_chore_, executor.deadline);
    }
  }
}

absl::Status Roster::DoChores() {
  std::vector<int> overdue;
  for (const auto& [id, executor] : executors_) {
    if (executor.state != Executor::State::kAttached && executor.deadline <= Now()) {
      overdue.push_back(id);
    }
  }
  for (const int id : overdue) {
    ABSL_RETURN_IF_ERROR(ChaseUp(id));
  }
  for (; seats_.Fill(next_id_, Now()); ++next_id_) {
    executors_[next_id_].deadline = Now() + startup_timeout_;
    cluster_.Launch(next_id_);
  }
  PlanChores();
  return absl::OkStatus();
}

absl::Status Roster::ChaseUp(int id) {
  Executor& executor = executors_.at(id);
  if (executor.state == Executor::State::kGone) {
    return Bury(id, {.cause = absl::UnavailableError(Describe(id) + " stopped responding")});
  }
  const absl::Status absence = cluster_.ExplainAbsence(id);
  // A job that can go on has time to wait for room.
  const auto needed = [&] { return executor.awaited || std::ssize(Ready()) < bounds_.least; };
  if (!absence.ok() && (!absl::IsResourceExhausted(absence) || needed())) {
    return Bury(id,
                {.cause = absence, .fate = executor.awaited ? Fate::kCannotStart : Fate::kCrashed});
  }
  executor.deadline = Now() + (absence.ok() ? absl::Seconds(1) : startup_timeout_);
  return absl::OkStatus();
}

void Roster::BriefNext(int id) {
  Executor& executor = executors_.at(id);
  if (executor.state != Executor::State::kAttached || executor.studying) return;
  executor.studying = NextTopic(executor);
  if (!executor.studying) {
    executor.awaited = true;
    return;
  }
  const Briefing& briefing = briefings_[*executor.studying];
  executor.lessons[*executor.studying].version = briefing.version;
  Order order = {.common = briefing.command};
  order.own.set_serial(executor.serial = ++last_serial_);
  if (executor.studying == kSetup) {
    order.own.mutable_setup()->set_seat(*seats_.Of(id));
    order.own.mutable_setup()->set_seats(seats_.size());
  }
  switchboard_.Send(id, order);
}

absl::StatusOr<std::optional<Roster::Heard>> Roster::Handle(Event event) {
  if (const auto* abort = std::get_if<Event::Abort>(&event.what)) return abort->cause;
  if (const auto* scale = std::get_if<Event::Scale>(&event.what)) {
    Scale(scale->executors);
  } else if (!executors_.contains(event.executor)) {
    switchboard_.Dismiss(event.executor);  // It was given up for dead, and must stay out.
  } else if (const auto* exit = std::get_if<Event::Exited>(&event.what)) {
    ABSL_RETURN_IF_ERROR(Bury(event.executor, *exit));
  } else if (executors_.at(event.executor).state == Executor::State::kGone) {
    // Only its exit is still of interest.
  } else if (auto* report = std::get_if<proto::Report>(&event.what)) {
    return Hear({.executor = event.executor, .report = std::move(*report)});
  } else {
    // A lost connection is only a symptom. The seat stays taken until the cause is known.
    Release(event.executor);
  }
  return std::nullopt;
}

absl::StatusOr<std::optional<Roster::Heard>> Roster::Hear(Heard heard) {
  const Executor& executor = executors_.at(heard.executor);
  const proto::Report& report = heard.report;
  const bool current = report.serial() == executor.serial;
  if (report.has_hello()) {
    ABSL_RETURN_IF_ERROR(Welcome(heard.executor, report.hello()));
  } else if (report.has_warning()) {
    spdlog::warn("{}", report.warning());
  } else if (report.has_leaving()) {
    ABSL_RETURN_IF_ERROR(GrantLeave(heard.executor));
  } else if (!IsReady(heard.executor)) {
    if (current) {
      ABSL_RETURN_IF_ERROR(Examine(heard));
    }
  } else if (!report.has_failure()) {
    return heard;
  } else if (current) {
    return FailureOf(heard);
  }
  return std::nullopt;
}

absl::Status Roster::Welcome(int id, const proto::Hello& hello) {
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
  BriefNext(id);
  return absl::OkStatus();
}

// Takes the answer to a briefing, or the server's refusal of a Hello.
absl::Status Roster::Examine(const Heard& heard) {
  Executor& executor = executors_.at(heard.executor);
  const Topic topic = executor.studying.value_or(kSetup);
  Briefing& briefing = briefings_[topic];
  if (!executor.studying || executor.lessons[topic].version == briefing.version) {
    absl::Status fault;
    if (heard.report.has_failure()) {
      fault = FailureOf(heard);
    } else if (briefing.check) {
      fault = briefing.check(heard);
    }
    if (!fault.ok()) {
      if (!briefing.accepted || executor.awaited) return fault;
      // A latecomer fails where others did not: through its node, or a server that is away for now.
      return Bury(
          heard.executor,
          {.cause = fault, .fate = absl::IsInternal(fault) ? Fate::kTakenAway : Fate::kCrashed});
    }
    briefing.accepted = true;
    executor.lessons[topic].answer = heard.report;
  }
  executor.studying.reset();
  BriefNext(heard.executor);
  return absl::OkStatus();
}

absl::Status Roster::GrantLeave(int id) {
  if (!IsReady(id) || briefings_[kModel].version == 0) Release(id);
  return Vacate(id, {.cause = absl::UnavailableError(
                         Describe(id) + " was asked to end (SIGTERM); run the job again")});
}

void Roster::Scale(int executors) {
  const absl::Status allowed = CheckScale(executors, bounds_);
  if (!allowed.ok() || frozen_) {
    spdlog::warn("{}", frozen_ ? "this work cannot be scaled" : allowed.message());
    return;
  }
  Announce(spdlog::level::info,
           fmt::format("scaling from {} to {} executors", seats_.size(), executors));
  std::vector<int> seated;
  for (const int id : std::views::keys(executors_)) {
    if (!IsLeaving(id)) seated.push_back(id);
  }
  seats_.Resize(executors, [&](int id) { return IsReady(id) ? 1 : 0; });
  PlanChores();
  for (const int id : seated) {
    if (!IsLeaving(id)) continue;
    scaled_away_.insert(id);
    if (executors_.at(id).state == Executor::State::kStarting) {
      Bury(id, {}).IgnoreError();  // It has no seat, so this costs nothing.
    } else if (!IsReady(id) || briefings_[kModel].version == 0) {
      Release(id);
    }
  }
}

absl::Status Roster::Bury(int id, const Event::Exited& exit) {
  // The first executors show whether the job can run at all.
  if (exit.fate == Fate::kCannotStart && executors_.at(id).awaited) return exit.cause;
  switchboard_.Dismiss(id);
  cluster_.Remove(id);
  executors_.erase(id);
  return Vacate(id, exit);
}

absl::Status Roster::Vacate(int id, const Event::Exited& exit) {
  if (IsLeaving(id)) return absl::OkStatus();
  if (frozen_) return exit.cause;
  const std::optional<int> losses = seats_.Vacate(id, exit.fate == Fate::kCrashed, Now());
  next_chore_ = std::min(next_chore_, seats_.NextRefill());
  if (!losses) {
    Announce(spdlog::level::warn,
             absl::StrCat(WithoutFix(exit.cause), "; asking for a replacement"),
             Observer::Incident::kLoss);
    return absl::OkStatus();
  }
  const std::string verdict = absl::StrFormat("%d executors in a row failed, and the last time %s",
                                              *losses, exit.cause.message());
  if (seats_.usable() < bounds_.least) return {exit.cause.code(), verdict};
  Announce(spdlog::level::warn,
           fmt::format("going on with at most {} of {} executors: {}", seats_.usable(),
                       seats_.size(), verdict),
           Observer::Incident::kLoss);
  return absl::OkStatus();
}

absl::Status Roster::FailureOf(const Heard& heard) const {
  const proto::Failure& failure = heard.report.failure();
  const auto code = static_cast<absl::StatusCode>(failure.code());
  switch (code) {
    // Faults of the job itself. Only the cluster knows whether it matters who met them.
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kAborted:
      return cluster_.Annotate(heard.executor, {code, failure.message()});
    default:
      return {code == absl::StatusCode::kOk ? absl::StatusCode::kUnknown : code,
              absl::StrCat(Describe(heard.executor), " failed: ", failure.message())};
  }
}

}  // namespace podring
