#include "driver/job/optimizer_spec.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "common/text/counted.h"
#include "common/text/flag_checks.h"
#include "common/text/quoted.h"
#include "common/text/spelling.h"
#include "data/sampling/sampler.h"
#include "models/graph/parameter_groups.h"
#include "models/metrics/scoring.h"
#include "storage/uri.h"

namespace podring {
namespace {

using proto::OptimizerSpec;

static_assert(static_cast<int>(FitOptions::Optimizer::kRmsProp) == OptimizerSpec::RMSPROP &&
                  static_cast<int>(ScheduleOptions::Kind::kPlateau) == proto::ScheduleSpec::PLATEAU,
              "the public enums are in the order of the spec's");

OptimizerSpec::Kind KindSpec(FitOptions::Optimizer optimizer) {
  if (optimizer == FitOptions::Optimizer::kAdagrad) return OptimizerSpec::ADAGRAD;
  if (optimizer == FitOptions::Optimizer::kSparseAdam) return OptimizerSpec::SPARSE_ADAM;
  return static_cast<OptimizerSpec::Kind>(optimizer);
}

// torch.optim's, but for SGD's rate and momentum.
OptimizerSpec DefaultsOf(OptimizerSpec::Kind kind) {
  OptimizerSpec spec;
  spec.set_kind(kind);
  spec.set_learning_rate(IsAdam(kind) ? 0.001 : 0.01);
  spec.set_weight_decay(kind == OptimizerSpec::ADAMW ? 0.01 : 0);
  if (kind == OptimizerSpec::SGD) {
    spec.set_momentum(0.9);
    spec.set_nesterov(false);
    return spec;
  }
  if (kind == OptimizerSpec::ADAGRAD) {
    spec.set_epsilon(1e-10);
    return spec;
  }
  IsAdam(kind) ? spec.set_beta1(0.9) : spec.set_momentum(0);
  spec.set_beta2(IsAdam(kind) ? 0.999 : 0.99);
  spec.set_epsilon(1e-8);
  return spec;
}

absl::StatusOr<OptimizerSpec> SettingsFromFlags(const FitOptions& options,
                                                OptimizerSpec::Kind kind) {
  const bool sgd = kind == OptimizerSpec::SGD;
  ABSL_RETURN_IF_ERROR(CheckApplies("--momentum", options.momentum.has_value(),
                                    sgd || kind == OptimizerSpec::RMSPROP,
                                    "--optimizer sgd or rmsprop"));
  ABSL_RETURN_IF_ERROR(
      CheckApplies("--nesterov", options.nesterov.value_or(false), sgd, "--optimizer sgd"));
  ABSL_RETURN_IF_ERROR(CheckApplies("--betas", options.betas.has_value(), IsAdam(kind),
                                    "--optimizer adam, adamw or sparse-adam"));
  ABSL_RETURN_IF_ERROR(CheckApplies("--alpha", options.alpha.has_value(),
                                    kind == OptimizerSpec::RMSPROP, "--optimizer rmsprop"));
  ABSL_RETURN_IF_ERROR(
      CheckApplies("--eps", options.eps.has_value(), !sgd, "an --optimizer other than sgd"));
  OptimizerSpec spec;
  if (options.learning_rate) spec.set_learning_rate(*options.learning_rate);
  if (options.weight_decay) spec.set_weight_decay(*options.weight_decay);
  if (options.momentum) spec.set_momentum(*options.momentum);
  if (options.nesterov && sgd) spec.set_nesterov(*options.nesterov);
  if (options.betas) spec.set_beta1(options.betas->front());
  if (options.betas) spec.set_beta2(options.betas->back());
  if (options.alpha) spec.set_beta2(*options.alpha);
  if (options.eps) spec.set_epsilon(*options.eps);
  return spec;
}

std::string_view FlagOf(int field, OptimizerSpec::Kind kind) {
  switch (field) {
    case OptimizerSpec::kLearningRateFieldNumber:
      return "--lr";
    case OptimizerSpec::kMomentumFieldNumber:
      return "--momentum";
    case OptimizerSpec::kWeightDecayFieldNumber:
      return "--weight-decay";
    case OptimizerSpec::kNesterovFieldNumber:
      return "--nesterov";
    case OptimizerSpec::kEpsilonFieldNumber:
      return "--eps";
    default:
      return IsAdam(kind) ? "--betas" : "--alpha";
  }
}

// As in torch.optim, a group's own value comes before the optimizer's. But a value that all groups
// share is the optimizer's, and a flag must not come to nothing.
absl::Status Override(const OptimizerSpec& flags, OptimizerSpec& spec,
                      std::vector<std::string>& notes) {
  const google::protobuf::Reflection& fields = *OptimizerSpec::GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> given;
  fields.ListFields(flags, &given);
  for (const auto* field : given) {
    std::multiset<double> own;
    for (const proto::ParameterGroup& group : spec.groups()) {
      if (!fields.HasField(group.settings(), field)) continue;
      own.insert(field->number() == OptimizerSpec::kNesterovFieldNumber
                     ? group.settings().nesterov()
                     : fields.GetDouble(group.settings(), field));
    }
    if (own.empty()) continue;
    const std::string_view flag = FlagOf(field->number(), spec.kind());
    if (std::ssize(own) < spec.groups_size()) {
      notes.push_back(absl::StrCat(flag, " does not reach ", own.size(), " of the model's ",
                                   spec.groups_size(), " parameter groups, which set their own"));
    } else if (*own.begin() != *own.rbegin()) {
      return absl::InvalidArgumentError(
          absl::StrCat(flag,
                       " would have no effect, as each of the model's parameter groups sets "
                       "its own; change those, or use --param-group"));
    } else {
      for (auto& group : *spec.mutable_groups()) fields.ClearField(group.mutable_settings(), field);
    }
  }
  spec.MergeFrom(flags);
  return absl::OkStatus();
}

// Fits the tables from the model's scheduler to the job.
absl::Status TrimSchedule(const FitOptions& options, const ModelSource& source,
                          OptimizerSpec& spec) {
  const bool replaced = options.schedule.kind.has_value();
  const int epochs = options.epochs.value_or(1);
  const auto refuse = [&](std::string_view cause) {
    return storage::BadFile(source.name, absl::StrCat(cause, "; replace it with --schedule"));
  };
  const std::string& fault = source.saved.recipe().schedule_fault();
  if (!replaced && !fault.empty()) return refuse(fault);
  for (proto::ParameterGroup& group : *spec.mutable_groups()) {
    if (replaced) {
      group.clear_rate_factors();
      group.clear_rate_curve();
      group.clear_least_rate();
    }
    if (replaced || options.momentum || options.betas) {
      group.clear_momenta();
      group.clear_momentum_curve();
    }
    for (auto* table : {group.mutable_rate_factors(), group.mutable_momenta()}) {
      if (table->empty()) continue;
      if (table->size() < epochs) {
        return storage::BadFile(source.name,
                                absl::StrCat("has a schedule that ends after epoch ", table->size(),
                                             "; import it again with --epochs ", epochs,
                                             ", or replace it with --schedule"));
      }
      table->Truncate(epochs);
    }
  }
  return absl::OkStatus();
}

int64_t StepsIn(const proto::Curve& curve) {
  return curve.points().empty() ? 0 : curve.points().rbegin()->step() + 1;
}

// Null if all groups have rates for that many steps.
const proto::Curve* ShortCurve(const OptimizerSpec& spec, int64_t steps) {
  for (const proto::ParameterGroup& group : spec.groups()) {
    if (group.has_rate_curve() && StepsIn(group.rate_curve()) < steps) return &group.rate_curve();
  }
  return nullptr;
}

// Each group takes those of the group that its parameters have in `longer`.
void TakeCurves(const OptimizerSpec& longer, OptimizerSpec& spec) {
  for (proto::ParameterGroup& group : *spec.mutable_groups()) {
    if (!group.has_rate_curve()) continue;
    if (group.parameters().empty()) {
      group.clear_rate_curve();
      continue;
    }
    proto::Variable member;
    member.set_name(group.parameters(0));
    const int index = GroupOf(longer, member);
    if (index < 0) continue;
    const proto::ParameterGroup& theirs = longer.groups(index);
    if (group.has_momentum_curve()) *group.mutable_momentum_curve() = theirs.momentum_curve();
    *group.mutable_rate_curve() = theirs.rate_curve();
  }
}

void DropPointsAfter(int64_t steps, proto::Curve& curve) {
  auto& points = *curve.mutable_points();
  while (points.size() > 1 && points[points.size() - 2].step() >= steps - 1) points.RemoveLast();
}

OptimizerSpec GroupsFromFlags(const std::vector<ParameterGroup>& groups) {
  OptimizerSpec spec;
  for (const ParameterGroup& given : groups) {
    proto::ParameterGroup& group = *spec.add_groups();
    group.mutable_parameters()->Add(given.parameters.begin(), given.parameters.end());
    if (given.learning_rate) group.mutable_settings()->set_learning_rate(*given.learning_rate);
    if (given.weight_decay) group.mutable_settings()->set_weight_decay(*given.weight_decay);
  }
  return spec;
}

auto TrainedIn(const proto::Graph& graph) {
  return std::views::filter(graph.variables(), [](const proto::Variable& variable) {
    return variable.kind() == proto::Variable::TRAINED;
  });
}

// A parameter keeps what its group in the model says, as far as its flag does not say otherwise.
void AddGroups(const OptimizerSpec& flags, const proto::Graph& graph, OptimizerSpec& spec) {
  if (spec.groups().empty()) return spec.MergeFrom(flags);
  std::map<std::pair<int, int>, std::vector<std::string>> members;
  for (const proto::Variable& variable : TrainedIn(graph)) {
    const int flag = GroupOf(flags, variable);
    if (flag >= 0) members[{flag, GroupOf(spec, variable)}].push_back(variable.name());
  }
  OptimizerSpec crossed;
  for (const auto& [pair, names] : members) {
    proto::ParameterGroup& group = *crossed.add_groups();
    if (pair.second >= 0) group = spec.groups(pair.second);
    group.mutable_parameters()->Assign(names.begin(), names.end());
    group.mutable_settings()->MergeFrom(flags.groups(pair.first).settings());
  }
  crossed.mutable_groups()->MergeFrom(spec.groups());
  spec.mutable_groups()->Swap(crossed.mutable_groups());
}

absl::Status CheckSettings(const OptimizerSpec& spec, std::string_view whose) {
  const auto name = [&](int field) { return absl::StrCat(whose, FlagOf(field, spec.kind())); };
  const auto check = [&](int field, double value, double most) {
    return CheckRange(name(field), value, 0.0, most);
  };
  using Spec = OptimizerSpec;
  ABSL_RETURN_IF_ERROR(check(Spec::kLearningRateFieldNumber, spec.learning_rate(), kMaxFloat));
  ABSL_RETURN_IF_ERROR(check(Spec::kMomentumFieldNumber, spec.momentum(), 1));
  ABSL_RETURN_IF_ERROR(check(Spec::kWeightDecayFieldNumber, spec.weight_decay(), kMaxFloat));
  ABSL_RETURN_IF_ERROR(check(Spec::kEpsilonFieldNumber, spec.epsilon(), kMaxFloat));
  for (const double beta : {spec.beta1(), spec.beta2()}) {
    if (beta >= 0 && beta < 1) continue;
    return absl::InvalidArgumentError(
        absl::StrCat(name(Spec::kBeta2FieldNumber), " must be at least 0 and below 1, not ", beta));
  }
  if (spec.kind() == OptimizerSpec::SPARSE_ADAM && spec.weight_decay() != 0) {
    return absl::InvalidArgumentError(
        "sparse-adam has no weight decay; leave it out, or use --optimizer adamw");
  }
  if (spec.nesterov() && spec.momentum() == 0) {
    return absl::InvalidArgumentError(
        "--nesterov needs a --momentum above 0; give one, or pass --nesterov=false");
  }
  return absl::OkStatus();
}

// With ReduceLROnPlateau's defaults.
absl::StatusOr<proto::Plateau> PlateauFromFlags(const FitOptions& options) {
  const ScheduleOptions& given = options.schedule;
  proto::Plateau plateau;
  const std::optional<Metric> monitor = options.selection.monitor;
  plateau.set_maximizes(monitor && HigherIsBetter(static_cast<MetricKind>(*monitor)));
  plateau.set_factor(given.gamma.value_or(0.1));
  plateau.set_patience(given.plateau_patience.value_or(10));
  plateau.set_threshold(1e-4);
  plateau.set_least_rate(given.min_lr.value_or(0));
  plateau.set_least_change(1e-8);
  if (const bool lowers = plateau.factor() > 0 && plateau.factor() < 1; !lowers) {
    return absl::InvalidArgumentError(
        absl::StrCat("--gamma must be above 0 and below 1 for a plateau, not ", plateau.factor()));
  }
  ABSL_RETURN_IF_ERROR(CheckRange("--plateau-patience", plateau.patience(), 0, 1'000'000));
  ABSL_RETURN_IF_ERROR(CheckRange("--min-lr", plateau.least_rate(), 0.0, kMaxFloat));
  return plateau;
}

}  // namespace

absl::Status SettlePlateau(const FitOptions& options, proto::TrainingSpec& training) {
  const std::optional<Metric> asked = options.selection.monitor;
  proto::Selection& selection = *training.mutable_selection();
  const bool selects = MonitoredBy(selection).has_value();
  if (!training.schedule().has_plateau()) {
    return CheckApplies("--monitor", asked.has_value(), selects,
                        "--keep-best, --patience or --schedule plateau");
  }
  proto::Plateau& plateau = *training.mutable_schedule()->mutable_plateau();
  const bool agrees = HigherIsBetter(selection.monitor()) == plateau.maximizes();
  if (!agrees && (plateau.maximizes() || (asked && !selects))) {
    return absl::InvalidArgumentError(absl::StrCat(
        "ReduceLROnPlateau has mode='", plateau.maximizes() ? "max" : "min", "', which is not for ",
        MetricName(selection.monitor()), "; change its mode, or choose another --monitor"));
  }
  plateau.set_monitors(agrees && selection.monitor() != proto::Metric::LOSS);
  selection.set_schedules(plateau.monitors());
  return absl::OkStatus();
}

absl::StatusOr<OptimizerSpec> MakeOptimizerSpec(const FitOptions& options,
                                                const ModelSource& source,
                                                std::vector<std::string>& notes) {
  const proto::Recipe& recipe = source.saved.recipe();
  const bool chosen = options.optimizer != FitOptions::Optimizer::kAuto;
  const bool faulty = !recipe.optimizer_fault().empty();
  if (faulty && !chosen) {
    return storage::BadFile(source.name,
                            recipe.optimizer_fault() + "; replace it with --optimizer");
  }
  const OptimizerSpec::Kind kind = chosen ? KindSpec(options.optimizer) : recipe.optimizer().kind();
  const bool several = std::ranges::any_of(
      recipe.optimizer().groups(), [](const auto& group) { return group.settings().has_kind(); });
  OptimizerSpec spec = DefaultsOf(kind);
  if (!faulty && kind == recipe.optimizer().kind() && !(chosen && several)) {
    spec.MergeFrom(recipe.optimizer());
  } else if (recipe.has_optimizer()) {
    // The groups still carry the schedule.
    *spec.mutable_groups() = recipe.optimizer().groups();
    for (proto::ParameterGroup& group : *spec.mutable_groups()) group.clear_settings();
    notes.emplace_back("--optimizer replaces the model's optimizer, with all its settings");
  }
  ABSL_ASSIGN_OR_RETURN(const OptimizerSpec flags, SettingsFromFlags(options, kind));
  ABSL_RETURN_IF_ERROR(Override(flags, spec, notes));
  ABSL_RETURN_IF_ERROR(TrimSchedule(options, source, spec));
  const auto says_nothing = [](const proto::ParameterGroup& group) {
    return group.settings().ByteSizeLong() == 0 && group.rate_factors().empty() &&
           group.momenta().empty() && !group.has_rate_curve() && !group.has_least_rate();
  };
  if (std::ranges::all_of(spec.groups(), says_nothing)) spec.clear_groups();

  for (const ParameterGroup& group : options.parameter_groups) {
    for (const std::string& pattern : group.parameters) {
      ABSL_RETURN_IF_ERROR(CheckUtf8("--param-group", pattern));
    }
  }
  AddGroups(GroupsFromFlags(options.parameter_groups), source.saved.graph(), spec);
  OptimizerSpec common = spec;
  common.clear_groups();
  ABSL_RETURN_IF_ERROR(CheckSettings(common, ""));
  for (const proto::ParameterGroup& group : spec.groups()) {
    ABSL_RETURN_IF_ERROR(CheckSettings(SettingsOf(common, group), "in a --param-group, "));
  }
  return spec;
}

absl::Status FitCurvesToData(const ModelSource& source, const proto::DataInfo& data,
                             proto::TrainingSpec& training) {
  const EpochPlan schedule(training, data.train_samples());
  OptimizerSpec& spec = *training.mutable_optimizer();
  const proto::Curve* curve = ShortCurve(spec, schedule.steps());
  if (curve != nullptr && !curve->ends() && source.trace) {
    ABSL_ASSIGN_OR_RETURN(const proto::SavedModel longer, source.trace(schedule.steps()));
    const std::string& fault = longer.recipe().schedule_fault();
    if (!fault.empty()) return storage::BadFile(source.name, fault);
    TakeCurves(longer.recipe().optimizer(), spec);
    curve = ShortCurve(spec, schedule.steps());
  }
  if (curve != nullptr && curve->ends()) {
    return storage::BadFile(
        source.name, absl::StrCat("has a scheduler that steps after each batch and ends after ",
                                  Counted(StepsIn(*curve), "step"), ", but the job has ",
                                  schedule.steps(), ", ", schedule.steps_per_epoch(),
                                  " in an epoch; make the two agree, or if it counts epochs, set "
                                  "scheduler_step_freq = \"epoch\""));
  }
  if (curve != nullptr) {
    return storage::BadFile(
        source.name,
        absl::StrCat("was traced before the data's size was known, so its scheduler covers ",
                     StepsIn(*curve), " of the job's steps; trace it again with --max-steps ",
                     schedule.steps()));
  }
  // Not at max_steps, which may differ when the job is resumed.
  const int64_t steps = schedule.steps_per_epoch() * training.epochs();
  for (proto::ParameterGroup& group : *spec.mutable_groups()) {
    if (group.has_rate_curve()) DropPointsAfter(steps, *group.mutable_rate_curve());
    if (group.has_momentum_curve()) DropPointsAfter(steps, *group.mutable_momentum_curve());
  }
  return absl::OkStatus();
}

absl::StatusOr<proto::ScheduleSpec> MakeScheduleSpec(const FitOptions& options) {
  using Kind = ScheduleOptions::Kind;
  const ScheduleOptions& given = options.schedule;
  const bool steps = given.kind == Kind::kStep;
  const bool plateau = given.kind == Kind::kPlateau;
  ABSL_RETURN_IF_ERROR(
      CheckApplies("--step-epochs", given.step_epochs.has_value(), steps, "--schedule step"));
  ABSL_RETURN_IF_ERROR(CheckApplies("--gamma", given.gamma.has_value(), steps || plateau,
                                    "--schedule step or plateau"));
  ABSL_RETURN_IF_ERROR(CheckApplies(given.min_lr ? "--min-lr" : "--plateau-patience",
                                    given.min_lr || given.plateau_patience, plateau,
                                    "--schedule plateau"));
  ABSL_RETURN_IF_ERROR(
      CheckRange<double>("--warmup-epochs", given.warmup_epochs, 0, options.epochs.value_or(1)));

  proto::ScheduleSpec spec;
  spec.set_kind(static_cast<proto::ScheduleSpec::Kind>(given.kind.value_or(Kind::kConstant)));
  spec.set_warmup_epochs(given.warmup_epochs);
  if (plateau) {
    ABSL_ASSIGN_OR_RETURN(*spec.mutable_plateau(), PlateauFromFlags(options));
  }
  if (!steps) return spec;
  if (given.step_epochs.value_or(0) < 1) {
    return absl::InvalidArgumentError(
        "--schedule step needs --step-epochs of at least 1: the epochs between two drops");
  }
  spec.set_step_epochs(*given.step_epochs);
  spec.set_gamma(given.gamma.value_or(0.1));
  ABSL_RETURN_IF_ERROR(CheckRange("--gamma", spec.gamma(), 0.0, kMaxFloat));
  return spec;
}

absl::Status CheckParameterGroups(const std::vector<ParameterGroup>& groups,
                                  const proto::Graph& graph) {
  const OptimizerSpec spec = GroupsFromFlags(groups);
  std::vector<std::string_view> names;
  for (const proto::Variable& variable : TrainedIn(graph)) names.push_back(variable.name());
  for (int index = 0; index < spec.groups_size(); ++index) {
    for (const std::string& pattern : spec.groups(index).parameters()) {
      bool matches = false;
      bool reaches = false;
      for (const proto::Variable& variable : TrainedIn(graph)) {
        if (!Matches(pattern, variable)) continue;
        matches = true;
        reaches = reaches || GroupOf(spec, variable) == index;
      }
      if (reaches) continue;
      std::string cause = " matches only parameters of an earlier group; put it first";
      if (!matches) {
        cause = absl::StrCat(" matches no trained parameter; give whole names such as ",
                             Quoted(names.empty() ? "fc.weight" : NearestWord(pattern, names)),
                             ", with * for any part");
      }
      return absl::InvalidArgumentError(absl::StrCat("--param-group ", Quoted(pattern), cause));
    }
  }
  return absl::OkStatus();
}

}  // namespace podring
