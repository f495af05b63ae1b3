#include "driver/job/continuation.h"

#include <absl/container/flat_hash_set.h>
#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <map>
#include <utility>

#include "common/os/spool.h"
#include "common/text/counted.h"
#include "common/text/flag_checks.h"
#include "common/text/quoted.h"
#include "data/sampling/sampler.h"
#include "driver/job/carried_recipe.h"
#include "driver/job/optimizer_spec.h"
#include "driver/job/settings.h"
#include "models/files/output_folder.h"
#include "models/graph/parameter_groups.h"
#include "storage/storage.h"

namespace podring {
namespace {

absl::StatusOr<OptimizerState> ReadOptimizerState(const std::string& folder,
                                                  std::vector<std::string>& notes) {
  const absl::Status found = storage::Stat(storage::Join(folder, kGraphFile)).status();
  if (absl::IsNotFound(found) || absl::IsInvalidArgument(found)) {
    return storage::BadFile("--continue-from " + folder,
                            absl::StrCat("is no folder with a ", kGraphFile,
                                         "; give the --output of an earlier `podring train`"));
  }
  ABSL_RETURN_IF_ERROR(found);
  const std::string file = storage::Join(folder, kOptimizerFile);
  const absl::StatusOr<absl::Cord> bytes = storage::ReadLargeFile(file);
  if (absl::IsNotFound(bytes.status())) {
    notes.push_back(absl::StrCat(folder, " has no ", kOptimizerFile,
                                 ", so the optimizer and the count of steps start afresh"));
    return OptimizerState();
  }
  ABSL_RETURN_IF_ERROR(bytes.status());
  absl::StatusOr<OptimizerState> state = OptimizerState::Parse(*bytes);
  if (!state.ok()) return storage::BadFile(file, state.status().message());
  if (state->continuation().has_training()) return state;
  return storage::BadFile(file, "was not written by `podring train`; copy it again");
}

bool KeepSameState(const proto::OptimizerSpec& one, const proto::OptimizerSpec& other) {
  return one.kind() == other.kind() || (IsAdam(one.kind()) && IsAdam(other.kind()));
}

// A flag such as --flip has no opposite, so it does not carry over, and may have been forgotten.
void NoteChanges(proto::TrainingSpec then, const proto::TrainingSpec& now,
                 std::vector<std::string>& notes) {
  then.set_epochs(now.epochs());
  const std::vector<SettingValue> before = SettingValues(then);
  std::vector<std::string> changes;
  for (int i = 0; const SettingValue& setting : SettingValues(now)) {
    const std::string& was = before[i++].value;
    if (setting.shown && setting.value != was)
      changes.push_back(absl::StrCat(setting.name, " is ", setting.value, " and was ", was));
  }
  if (!changes.empty()) notes.push_back("unlike before, " + absl::StrJoin(changes, "; "));
}

bool FollowsModelsScheduler(const proto::OptimizerSpec& optimizer) {
  return std::ranges::any_of(optimizer.groups(), [](const proto::ParameterGroup& group) {
    return !group.rate_factors().empty() || group.has_rate_curve() || group.has_least_rate();
  });
}

}  // namespace

absl::StatusOr<OptimizerState> ReadEarlierTraining(FitOptions& options, int executors,
                                                   std::vector<std::string>& notes) {
  const std::string& folder = options.continue_from;
  ABSL_RETURN_IF_ERROR(CheckApplies("--init-weights", !options.init_weights.empty(),
                                    /*applies=*/false, "a job without --continue-from"));
  ABSL_ASSIGN_OR_RETURN(OptimizerState earlier, ReadOptimizerState(folder, notes));
  const std::string& zoo_model = earlier.continuation().zoo_model();
  if (!options.network && IsZooModel(options.model) && !zoo_model.empty() &&
      options.model != zoo_model) {
    return storage::BadFile(
        "--continue-from " + folder,
        absl::StrCat("holds ", zoo_model, ", not ", options.model, "; leave out --model"));
  }
  // The zoo's models take their sizes from the data, and must keep those that they have.
  if (!options.network &&
      (options.model.empty() || options.model == zoo_model || IsSizedByTable(options.model))) {
    options.model = folder;
  } else {
    options.init_weights = storage::Join(folder, kWeightsFile);
  }
  if (!earlier.continuation().has_training()) return earlier;

  const proto::TrainingSpec& then = earlier.continuation().training();
  if (!options.seed) options.seed = then.seed();
  if (!options.epochs && !options.max_steps) options.epochs = then.epochs();
  if (!options.batch_size) options.batch_size = then.batch_size();
  if (!options.replicas && then.replicas() >= executors) options.replicas = then.replicas();
  if (!options.clip_norm && then.max_gradient_norm() > 0)
    options.clip_norm = then.max_gradient_norm();
  if (!options.schedule.kind && !options.selection.monitor && then.schedule().plateau().monitors())
    options.selection.monitor = static_cast<Metric>(then.selection().monitor());
  return earlier;
}

absl::Status CarryOver(const FitOptions& options, const proto::Continuation& earlier,
                       ModelSource& source, proto::TrainingSpec& training) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<proto::SavedModel> trained,
                        ModelBeside(options.init_weights));
  if (trained)
    *source.saved.mutable_schema()->mutable_class_names() = trained->schema().class_names();

  const proto::Recipe& recipe = source.saved.recipe();
  if (options.schedule.kind || recipe.has_plateau() || !recipe.schedule_fault().empty() ||
      FollowsModelsScheduler(recipe.optimizer())) {
    return absl::OkStatus();
  }
  if (earlier.own_scheduler()) {
    return storage::BadFile(options.continue_from,
                            "was trained with a scheduler that only its model's code has; pass "
                            "that --model again, or choose a --schedule");
  }
  const double warmup = training.schedule().warmup_epochs();
  *training.mutable_schedule() = earlier.training().schedule();
  proto::ScheduleSpec& schedule = *training.mutable_schedule();
  if (warmup > 0) {
    schedule.set_warmup_epochs(warmup);
  } else if (SpansJob(schedule) && training.epochs() < earlier.training().epochs()) {
    // It starts again, so its warm-up keeps its share of a shorter job.
    schedule.set_warmup_epochs(schedule.warmup_epochs() * training.epochs() /
                               earlier.training().epochs());
  }
  return absl::OkStatus();
}

void SetOrigin(OptimizerState& earlier, proto::TrainingSpec& training,
               std::vector<std::string>& notes) {
  const proto::Continuation& record = earlier.continuation();
  if (record.steps() == 0 && earlier.empty()) return;
  proto::Origin& origin = *training.mutable_origin();
  origin.set_steps(record.steps());
  origin.set_epochs(record.epochs());
  const proto::Continuation::Course& course = record.course();
  if (!SpansJob(training.schedule()) &&
      course.schedule().SerializeAsString() == training.schedule().SerializeAsString()) {
    origin.set_scheduled_epochs(record.epochs() -
                                std::clamp(course.first_epoch(), 0, record.epochs()));
  }
  if (record.steps() > 0) {
    notes.push_back(absl::StrCat("going on after ", Counted(record.epochs(), "epoch"), " and ",
                                 Counted(record.steps(), "step")));
  }
  if (record.has_training()) NoteChanges(record.training(), training, notes);
  if (record.has_training() &&
      !KeepSameState(record.training().optimizer(), training.optimizer())) {
    notes.emplace_back("the optimizer is of another kind than before, so it starts afresh");
    earlier.ClearTensors();
    return;
  }
  origin.set_optimizer_crc32c(Crc32cOf(earlier.SerializeTensors()));
  if (training.schedule().has_plateau() && record.has_plateau())
    *origin.mutable_plateau() = record.plateau();
  // The same --lr as before must not undo what a plateau has made of it.
  if (std::ranges::equal(record.given_rates(), GivenRates(training.optimizer())) &&
      !std::ranges::equal(record.rates(), record.given_rates())) {
    *origin.mutable_rates() = record.rates();
  }
}

std::vector<std::string> NewCategoryNotes(const proto::DataSpec& data,
                                          const TableSurveyor& surveyor) {
  proto::DataSpec counted = data;
  counted.clear_schema();
  counted.clear_rules();
  counted.set_labels(proto::DataSpec::UNUSED);
  std::map<std::string, const proto::Encoding*> known;
  for (const proto::Encoding& encoding : data.schema().encodings()) {
    if (!encoding.has_vocabulary() ||
        !known.emplace(absl::AsciiStrToLower(encoding.source().name()), &encoding).second)
      continue;
    proto::ColumnRule& rule = *counted.add_rules() = encoding.source();
    rule.set_type(proto::ColumnRule::CATEGORY);
  }
  if (known.empty()) return {};
  // Reading the data reports any fault.
  const proto::TableCensus census =
      surveyor.Survey(counted, proto::SurveyTable::ZOO).value_or(proto::TableCensus());
  std::vector<std::string> notes;
  for (const proto::TableCensus::Column& column : census.columns()) {
    const auto encoding = known.find(absl::AsciiStrToLower(column.rule().name()));
    if (encoding == known.end() || column.counts_size() != column.values_size()) continue;
    const auto& values = encoding->second->vocabulary().values();
    const absl::flat_hash_set<std::string_view> vocabulary(values.begin(), values.end());
    int64_t categories = 0;
    int64_t cells = 0;
    for (int i = 0; i < column.values_size(); ++i) {
      if (vocabulary.contains(column.values(i))) continue;
      ++categories;
      cells += column.counts(i);
    }
    if (categories == 0) continue;
    notes.push_back(absl::StrCat(Quoted(column.rule().name()), " has ", categories, " new ",
                                 categories == 1 ? "category" : "categories", " in ",
                                 Counted(cells, "cell"), ", which get the row for unseen values"));
  }
  return notes;
}

proto::Continuation ContinuationAfter(const proto::Continuation& earlier,
                                      const proto::JobSpec& spec, int64_t samples,
                                      const proto::Fitted& fitted) {
  const proto::TrainingSpec& training = spec.training();
  proto::Continuation record;
  record.set_zoo_model(IsZooModel(spec.model()) ? spec.model() : earlier.zoo_model());
  *record.mutable_course()->mutable_schedule() = training.schedule();
  record.mutable_course()->set_first_epoch(training.origin().epochs() -
                                           training.origin().scheduled_epochs());
  record.set_steps(training.origin().steps() + fitted.steps());
  record.set_epochs(
      training.origin().epochs() +
      static_cast<int>(CeilDiv(fitted.steps(), EpochPlan(training, samples).steps_per_epoch())));
  record.set_own_scheduler(FollowsModelsScheduler(training.optimizer()));
  for (const double rate : GivenRates(training.optimizer())) record.add_given_rates(rate);
  *record.mutable_rates() = fitted.rates();
  if (fitted.has_plateau()) *record.mutable_plateau() = fitted.plateau();
  proto::TrainingSpec& kept = *record.mutable_training() = training;
  kept.mutable_optimizer()->clear_groups();
  kept.clear_normalization();
  kept.clear_input_normalizations();
  kept.clear_origin();
  return record;
}

}  // namespace podring
