#include "executor/recovery/training_loop.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "common/metric_sums.h"
#include "executor/collective/all_gather.h"
#include "executor/recovery/plateau.h"
#include "models/graph/parameter_groups.h"
#include "models/metrics/scoring.h"

namespace podring {
namespace {

constexpr absl::Duration kReportPeriod = absl::Milliseconds(100);

// Both periods grow with the state, so that each action takes well under a hundredth of the time.
absl::Duration AuditPeriod(int64_t bytes) { return absl::Seconds(std::max(1.0, bytes / 25e6)); }

absl::Duration SnapshotPeriod(int64_t bytes) { return absl::Seconds(std::max(5.0, bytes / 1e6)); }

struct AuditEntry {
  int32_t executor;
  uint32_t crc32c;
  double pass_seconds;
  StepLog step_log;
};

std::pair<int64_t, int> PositionOf(const proto::TrainState& train_state) {
  return {train_state.latest().steps(), train_state.epochs_size()};
}

void AddRates(const google::protobuf::RepeatedPtrField<proto::RateChange>& changes,
              RateChanges& rates) {
  for (const proto::RateChange& change : changes) {
    if (std::ssize(RatesAt(rates, 0)) == change.rates_size())
      rates[change.step()].assign(change.rates().begin(), change.rates().end());
  }
}

}  // namespace

TrainingLoop::TrainingLoop(const proto::Fit& fit, int executor, std::unique_ptr<Trainer> trainer,
                           std::unique_ptr<CheckpointStore> store, ExecutorEnv& env)
    : executor_(executor),
      training_(fit.training()),
      pauses_(fit.pauses()),
      checkpoints_(fit.checkpoints()),
      header_(fit.header()),
      trainer_(std::move(trainer)),
      store_(std::move(store)),
      state_bytes_(BytesIn(trainer_->arrays())),
      env_(env),
      last_audit_(env.Now()),
      last_checkpoint_(last_audit_) {
  if (training_.origin().has_plateau())
    *train_state_.mutable_plateau() = training_.origin().plateau();
}

proto::Halted TrainingLoop::Describe() {
  proto::Halted halted;
  halted.set_steps(steps());
  halted.set_epochs(train_state_.epochs_size());
  halted.set_crc32c(Crc32cOf(trainer_->arrays()));
  return halted;
}

absl::Status TrainingLoop::Restore(const proto::Restore& command) {
  // The best weights are from before the divergence, and no checkpoint need have them yet.
  if (command.rewind() && HasBestWeights()) return absl::OkStatus();
  absl::Cord stored;
  if (store_ != nullptr) {
    ABSL_ASSIGN_OR_RETURN(stored, store_->Newest());
  }
  std::pair<int64_t, int> to_beat =
      PositionOf(command.rewind() ? proto::TrainState() : train_state_);
  for (const absl::Cord& file : {command.snapshot(), stored}) {
    if (file.empty()) continue;
    ABSL_ASSIGN_OR_RETURN(const Checkpoint checkpoint, DecodeCheckpoint(file));
    const proto::TrainState& theirs = checkpoint.header.train_state();
    // Another driver may have taken this lineage past the end of this job.
    if (PositionOf(theirs) <= to_beat || theirs.latest().steps() > trainer_->epoch_plan().steps()) {
      continue;
    }
    ABSL_RETURN_IF_ERROR(Adopt(checkpoint));
    to_beat = PositionOf(train_state_);
  }
  return absl::OkStatus();
}

bool TrainingLoop::Save() {
  const uint32_t crc32c = Crc32cOf(trainer_->arrays());
  if (!Keep(crc32c)) return false;
  if (store_ == nullptr || store_->Flush().ok()) return true;
  SendSnapshot(crc32c);  // So that a replacement can have it all the same.
  return false;
}

absl::StatusOr<proto::Fitted> TrainingLoop::Salvage() {
  proto::Report report;
  *report.mutable_progress_report() = WithRate(train_state_.latest());
  env_.Send(std::move(report));
  return Result(HasBestWeights());
}

absl::StatusOr<proto::Report> TrainingLoop::Continue(const proto::Join& join,
                                                     const ProcessGroup& group) {
  const absl::Time joined = env_.Now();
  paused_at_.reset();
  if (join.decisions().through_steps() >= decisions_.through_steps()) decisions_ = join.decisions();
  SetRates(train_state_);
  trainer_->Place(group);
  ABSL_RETURN_IF_ERROR(CatchUp(join, group));
  for (const proto::ProgressReport& epoch : train_state_.epochs()) {
    if (epoch.steps() > join.reported_steps()) Report(group, epoch);
  }
  passes_ = 0;
  pass_seconds_ = 0;
  step_log_ = {};
  joined_steps_ = steps();
  next_report_ = env_.Now();
  // The clock starts with the first step, and from then on runs through every pause.
  origin_ = (join.reported_steps() == 0 ? next_report_ : joined) - absl::Seconds(join.seconds());
  return Train(group);
}

absl::StatusOr<proto::Report> TrainingLoop::Resume(const proto::Resume& resume,
                                                   const ProcessGroup& group) {
  if (!paused_at_ || resume.decisions().through_steps() != steps())
    return absl::UnavailableError("it is not waiting for that decision");
  origin_ += env_.Now() - *std::exchange(paused_at_, std::nullopt);
  decisions_.MergeFrom(resume.decisions());
  AddRates(resume.decisions().rate_changes(), trainer_->rates());
  return Train(group);
}

absl::StatusOr<proto::Report> TrainingLoop::Train(const ProcessGroup& group) {
  while (true) {
    if (OwesValidation()) {
      ABSL_RETURN_IF_ERROR(EndEpoch(group));
    }
    if (OwesDecision()) return Pause();
    if (Finished()) return Finish(group);
    ABSL_RETURN_IF_ERROR(Step(group));
  }
}

bool TrainingLoop::OwesDecision() const {
  if (steps() <= decisions_.through_steps()) return false;
  const int64_t in_all = training_.origin().steps() + steps();
  return (pauses_.epochs() && trainer_->epoch_plan().EndsEpoch(steps() - 1)) ||
         std::ranges::any_of(pauses_.periods(),
                             [&](int64_t period) { return period > 0 && in_all % period == 0; });
}

bool TrainingLoop::OwesValidation() const {
  return train_state_.epochs_size() < steps() / trainer_->epoch_plan().steps_per_epoch();
}

bool TrainingLoop::Finished() const {
  const int patience = selection_.patience();
  return steps() == trainer_->epoch_plan().steps() ||
         (decisions_.has_stop_steps() && steps() >= decisions_.stop_steps()) ||
         (patience > 0 && train_state_.epochs_size() - train_state_.best().epoch() >= patience);
}

double TrainingLoop::ScoreOf(const proto::Totals& validation) const {
  const MetricKind monitor = selection_.monitor();
  if (monitor == proto::Metric::ACCURACY) return static_cast<double>(validation.correct());
  const auto metric = std::ranges::find(validation.metrics(), monitor, &proto::Metric::kind);
  if (metric == validation.metrics().end()) return -validation.loss_sum() / validation.weight();
  return HigherIsBetter(monitor) ? metric->value() : -metric->value();
}

bool TrainingLoop::IsBest(const proto::Totals& validation) const {
  constexpr double kWorst = -std::numeric_limits<double>::infinity();
  const double best = train_state_.has_best() ? train_state_.best().score() : kWorst;
  const int epoch = train_state_.best().epoch();
  if (ScoreOf(validation) != best || epoch < 1 || epoch > train_state_.epochs_size()) {
    return ScoreOf(validation) > best;
  }
  // Accuracy often ties, as when one class is rare.
  const proto::Totals& earlier = train_state_.epochs(epoch - 1).validation();
  return validation.loss_sum() / validation.weight() < earlier.loss_sum() / earlier.weight();
}

TrainingLoop::Action TrainingLoop::DueAction() {
  const absl::Time now = env_.Now();
  const absl::Duration period = checkpoints_.every_seconds() > 0
                                    ? absl::Seconds(checkpoints_.every_seconds())
                                    : SnapshotPeriod(state_bytes_);
  // So that a job which resumes does not run its callbacks a second time.
  if (KeepsCheckpoints() && decisions_.through_steps() > saved_decisions_) return kCheckpoint;
  const int64_t every = checkpoints_.every_steps();
  if (every > 0 ? (steps() + 1) % every == 0 : now - last_checkpoint_ >= period) return kCheckpoint;
  return now - last_audit_ >= AuditPeriod(state_bytes_) ? kAudit : kNone;
}

absl::Cord TrainingLoop::Snapshot(uint32_t crc32c) {
  proto::CheckpointHeader header = header_;
  *header.mutable_train_state() = train_state_;
  if (decisions_.ByteSizeLong() > 0) *header.mutable_decisions() = decisions_;
  header.set_arrays_crc32c(crc32c);
  return EncodeCheckpoint(std::move(header), trainer_->arrays());
}

absl::Status TrainingLoop::Adopt(const Checkpoint& checkpoint) {
  if (checkpoint.header.decisions().through_steps() >= decisions_.through_steps())
    decisions_ = checkpoint.header.decisions();
  SetRates(checkpoint.header.train_state());
  ABSL_RETURN_IF_ERROR(trainer_->Adopt(checkpoint, header_.job()));
  train_state_ = checkpoint.header.train_state();
  return absl::OkStatus();
}

// After one step, a callback has the last word.
void TrainingLoop::SetRates(const proto::TrainState& train_state) {
  RateChanges& rates = trainer_->rates() = {{0, FirstRates(training_)}};
  AddRates(train_state.rate_changes(), rates);
  AddRates(decisions_.rate_changes(), rates);
}

// A state that holds no usable model must not displace the checkpoint before it.
bool TrainingLoop::Keep(uint32_t crc32c) {
  if (!HasBestWeights() && !trainer_->WeightsAreFinite()) return false;
  if (store_ == nullptr) return SendSnapshot(crc32c);
  store_->Put(steps(), [&] { return Spooled(Snapshot(crc32c)); });
  return true;
}

bool TrainingLoop::SendSnapshot(uint32_t crc32c) {
  const absl::StatusOr<absl::Cord> file = Spooled(Snapshot(crc32c));
  proto::Report report;
  file.ok() ? report.set_snapshot(*file) : report.set_warning(file.status().message());
  env_.Send(std::move(report));
  return file.ok();
}

// The state arrives beside the old one, which stays whole if the donor dies on the way.
absl::Status TrainingLoop::CatchUp(const proto::Join& join, const ProcessGroup& group) {
  const bool gives = join.has_donor() && join.donor() == group.placement.rank;
  absl::Cord file = gives ? Snapshot(Crc32cOf(trainer_->arrays())) : absl::Cord();
  // Without a donor this only waits for the others, so that the clock starts with a step.
  ABSL_ASSIGN_OR_RETURN(const std::vector<size_t> sizes, GatherFromEach(group, file.size()));
  if (!join.has_donor()) return absl::OkStatus();

  Spool received;
  std::vector<float> piece;
  for (size_t offset = 0; offset < sizes[join.donor()]; offset += kPieceBytes) {
    const size_t bytes = std::min<size_t>(kPieceBytes, sizes[join.donor()] - offset);
    piece.resize(bytes / sizeof(float));
    CopyBytes(file.Subcord(offset, bytes), piece.data());
    ABSL_RETURN_IF_ERROR(AllGather(group, std::span(piece), [&](int rank) {
      return Range{.end = rank == join.donor() ? std::ssize(piece) : 0};
    }));
    if (!gives) received.Append({reinterpret_cast<const char*>(piece.data()), bytes});
  }
  if (gives) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(file, received.Finish());
  const absl::StatusOr<Checkpoint> checkpoint = DecodeCheckpoint(file);
  if (checkpoint.ok()) return Adopt(*checkpoint);
  return absl::DataLossError(absl::StrCat("the state that it got ", checkpoint.status().message()));
}

absl::Status TrainingLoop::Step(const ProcessGroup& group) {
  const int64_t step = steps();
  const Action wish = group.placement.rank == 0 ? DueAction() : kNone;
  ABSL_ASSIGN_OR_RETURN(const Trainer::Outcome outcome, trainer_->Step(step, wish));
  const absl::Time now = env_.Now();
  const bool begins_epoch = step % trainer_->epoch_plan().steps_per_epoch() == 0;
  proto::ProgressReport& latest = *train_state_.mutable_latest();
  latest.set_steps(step + 1);
  latest.set_samples(latest.samples() + outcome.samples);
  latest.set_correct(latest.correct() + outcome.correct);
  latest.set_loss_sum(latest.loss_sum() + outcome.loss_sum);
  latest.set_epoch_samples((begins_epoch ? 0 : latest.epoch_samples()) + outcome.samples);
  latest.set_epoch_loss_sum((begins_epoch ? 0 : latest.epoch_loss_sum()) + outcome.loss_sum);
  latest.set_seconds(absl::ToDoubleSeconds(now - origin_));
  passes_ += outcome.passes;
  pass_seconds_ += outcome.pass_seconds;
  if (step > joined_steps_) step_log_.Add(outcome);  // The first one finds its memory cold.
  const auto action = static_cast<Action>(outcome.signal);
  if (outcome.trace) {
    proto::Report report;
    proto::StepTrace& trace = *report.mutable_step_trace() = *outcome.trace;
    trace.set_executor(executor_);
    trace.set_step(step + 1);
    env_.Send(std::move(report));
  }

  // The others are reported once they have their scores. A callback may make any step the last.
  if (now >= next_report_ && !OwesValidation() && !OwesDecision() && !Finished())
    Report(group, latest);
  return action == kNone ? absl::OkStatus() : Audit(group, action);
}

// A checkpoint is of a state that all executors have agreed on.
absl::Status TrainingLoop::Audit(const ProcessGroup& group, Action action) {
  const AuditEntry own = {.executor = executor_,
                          .crc32c = Crc32cOf(trainer_->arrays()),
                          .pass_seconds = pass_seconds_ / std::max<int64_t>(passes_, 1),
                          .step_log = step_log_};
  ABSL_ASSIGN_OR_RETURN(const std::vector<AuditEntry> entries, GatherFromEach(group, own));
  const bool agreed = std::ranges::all_of(
      entries, [&](const AuditEntry& entry) { return entry.crc32c == own.crc32c; });
  if (group.placement.rank == 0 || !agreed) {
    proto::Report report;
    report.mutable_audit()->set_steps(steps());
    std::vector<StepLog> logs;
    for (const AuditEntry& entry : entries) {
      proto::Audit::Entry& told = *report.mutable_audit()->add_entries();
      told.set_executor(entry.executor);
      told.set_crc32c(entry.crc32c);
      told.set_pass_seconds(entry.pass_seconds);
      logs.push_back(entry.step_log);
    }
    *report.mutable_audit()->mutable_times() = StepLog::Merge(logs);
    env_.Send(std::move(report));
  }
  if (!agreed) return absl::CancelledError("the executors' states differ");

  passes_ = 0;
  pass_seconds_ = 0;
  step_log_ = {};
  last_audit_ = env_.Now();
  if (action == kCheckpoint) {
    last_checkpoint_ = last_audit_;
    saved_decisions_ = decisions_.through_steps();
    if (group.placement.rank == 0) Keep(own.crc32c);
  }
  return absl::OkStatus();
}

absl::Status TrainingLoop::EndEpoch(const ProcessGroup& group) {
  proto::ProgressReport epoch = train_state_.latest();
  if (trainer_->validates()) {
    const absl::Time start = env_.Now();
    ABSL_ASSIGN_OR_RETURN(*epoch.mutable_validation(), trainer_->Validate({group, env_}));
    origin_ += env_.Now() - start;
    if (IsBest(epoch.validation())) {
      train_state_.mutable_best()->set_steps(steps());
      train_state_.mutable_best()->set_score(ScoreOf(epoch.validation()));
      train_state_.mutable_best()->set_epoch(train_state_.epochs_size() + 1);
      if (selection_.keep_best()) trainer_->KeepAsBest();
    }
  }
  if (training_.schedule().has_plateau()) FollowPlateau(epoch);
  Report(group, epoch);
  *train_state_.add_epochs() = std::move(epoch);
  return absl::OkStatus();
}

void TrainingLoop::FollowPlateau(const proto::ProgressReport& epoch) {
  const proto::Totals& totals = epoch.validation();
  double score = epoch.has_validation() ? MetricSums::FromProto(totals).loss()
                                        : epoch.epoch_loss_sum() / epoch.epoch_samples();
  std::string figure = epoch.has_validation() ? "val_loss" : "train_loss";
  const auto metric =
      std::ranges::find(totals.metrics(), selection_.monitor(), &proto::Metric::kind);
  if (training_.schedule().plateau().monitors() && metric != totals.metrics().end()) {
    score = metric->value();
    figure = "val_" + MetricName(metric->kind());
  }
  proto::Plateau::State& state = *train_state_.mutable_plateau();
  // An earlier job's best of another figure says nothing of this one.
  if (!state.figure().empty() && state.figure() != figure) state.Clear();
  state.set_figure(figure);
  const std::optional<std::vector<double>> lowered =
      StepPlateau(training_, score, RatesAt(trainer_->rates(), steps() - 1), state);
  if (!lowered) return;
  proto::RateChange& change = *train_state_.add_rate_changes();
  change.set_step(steps());
  change.mutable_rates()->Assign(lowered->begin(), lowered->end());
  SetRates(train_state_);
}

proto::Report TrainingLoop::Pause() {
  paused_at_ = env_.Now();
  proto::Report report;
  proto::Paused& paused = *report.mutable_paused();
  *paused.mutable_progress() =
      WithRate(trainer_->epoch_plan().EndsEpoch(steps() - 1) ? *train_state_.epochs().rbegin()
                                                             : train_state_.latest());
  const std::vector<double>& rates = RatesAt(trainer_->rates(), steps());
  paused.mutable_rates()->Assign(rates.begin(), rates.end());
  for (const double factor : trainer_->RateFactorsAt(steps())) paused.add_rate_factors(factor);
  if (train_state_.has_plateau()) *paused.mutable_plateau() = train_state_.plateau();
  return report;
}

// It changes nothing, so a longer job can go on from the last checkpoint.
absl::StatusOr<proto::Report> TrainingLoop::Finish(const ProcessGroup& group) {
  bool kept = HasBestWeights();
  const bool cut_short = !trainer_->epoch_plan().EndsEpoch(steps() - 1);
  proto::ProgressReport last = train_state_.latest();
  // Such an epoch may have ended in the best state too.
  if (cut_short && selection_.keep_best()) {
    ABSL_ASSIGN_OR_RETURN(*last.mutable_validation(), trainer_->Validate({group, env_}));
    if (IsBest(last.validation())) kept = false;
  }
  ABSL_RETURN_IF_ERROR(Audit(group, KeepsCheckpoints() ? kCheckpoint : kAudit));
  if (cut_short) Report(group, last);
  proto::Report answer;
  answer.mutable_done();
  if (group.placement.rank > 0) return answer;
  if (store_ != nullptr) store_->Flush().IgnoreError();  // It has warned.
  ABSL_ASSIGN_OR_RETURN(*answer.mutable_fitted(), Result(kept));
  return answer;
}

absl::StatusOr<proto::Fitted> TrainingLoop::Result(bool best) {
  ABSL_ASSIGN_OR_RETURN(proto::Fitted fitted, trainer_->Result(best, steps()));
  fitted.set_state_steps(best ? train_state_.best().steps() : steps());
  fitted.set_steps(steps());
  const std::vector<double>& rates = RatesAt(trainer_->rates(), steps());
  fitted.mutable_rates()->Assign(rates.begin(), rates.end());
  if (train_state_.has_plateau()) *fitted.mutable_plateau() = train_state_.plateau();
  return fitted;
}

proto::ProgressReport TrainingLoop::WithRate(proto::ProgressReport progress_report) {
  const int64_t step = std::max<int64_t>(progress_report.steps() - 1, 0);
  const int group = training_.optimizer().groups().empty() ? 0 : 1;
  progress_report.set_rate(RatesAt(trainer_->rates(), step)[group] *
                           trainer_->RateFactorsAt(step)[group]);
  return progress_report;
}

void TrainingLoop::Report(const ProcessGroup& group, const proto::ProgressReport& progress_report) {
  next_report_ = env_.Now() + kReportPeriod;
  if (group.placement.rank > 0) return;
  proto::Report report;
  *report.mutable_progress_report() = WithRate(progress_report);
  env_.Send(std::move(report));
}

}  // namespace podring
