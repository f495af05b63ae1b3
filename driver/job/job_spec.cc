#include "driver/job/job_spec.h"

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/time/time.h>

#include <string_view>
#include <utility>

#include "common/text/flag_checks.h"
#include "common/text/quoted.h"
#include "data/dataset.h"
#include "driver/clusters/cluster_spec.h"
#include "driver/job/image_options.h"
#include "driver/job/loss_spec.h"
#include "driver/job/optimizer_spec.h"
#include "driver/job/requested_fields.h"
#include "driver/job/schema_file.h"
#include "driver/job/series_source.h"
#include "driver/job/settings.h"

namespace podring {
namespace {

// With those that also have a field in the C++ API.
std::map<std::string, std::string> SettingsIn(const FitOptions& options) {
  std::map<std::string, std::string> settings = options.settings;
  const auto add = [&](const char* name, double value) {
    settings.emplace(name, absl::StrFormat("%.17g", value));
  };
  add("no-shuffle", options.shuffle ? 0 : 1);
  add("drop-last", options.drop_last ? 1 : 0);
  add("crop", options.augmentation.crop);
  add("flip", options.augmentation.flip ? 1 : 0);
  add("erase", options.augmentation.erase);
  if (const int side = options.augmentation.random_resized_crop; side != 0)
    add("random-resized-crop", side);
  if (const auto area = options.augmentation.min_crop_area) add("min-crop-area", *area);
  if (options.clip_norm) add("clip-norm", *options.clip_norm);
  if (options.precision == FitOptions::Precision::kBf16) settings.emplace("precision", "bf16");
  if (options.wire_precision == FitOptions::Precision::kBf16)
    settings.emplace("wire-precision", "bf16");
  return settings;
}

absl::StatusOr<proto::TrainingSpec> MakeTrainingSpec(const FitOptions& options,
                                                     const ContextOptions& context) {
  proto::TrainingSpec spec;
  const int most = context.max_executors.value_or(context.num_executors);
  const int replicas = options.replicas.value_or(most);
  ABSL_RETURN_IF_ERROR(SetBatching(options.batch_size.value_or(kUsualBatchSize), replicas,
                                   context.num_executors, spec));
  if (replicas < most) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--max-executors is %d, but each executor needs a replica and --replicas is %d; raise "
        "--replicas or lower --max-executors",
        most, replicas));
  }
  ABSL_RETURN_IF_ERROR(CheckRange("--epochs", options.epochs.value_or(1), 1, kMaxEpochs));
  if (options.max_steps.value_or(1) < 1) {
    return absl::InvalidArgumentError("--max-steps must be at least 1; leave it out for no limit");
  }
  ABSL_RETURN_IF_ERROR(ApplySettings(SettingsIn(options), spec));
  ABSL_RETURN_IF_ERROR(CompleteAugmentation(options.augmentation, *spec.mutable_augmentation()));
  if (spec.precision() == proto::TrainingSpec::BF16 &&
      options.engine == FitOptions::Engine::kTorch) {
    return absl::InvalidArgumentError(
        "--engine torch computes only in float32; leave out either it or --precision bf16");
  }

  spec.set_epochs(options.epochs.value_or(1));
  spec.set_max_steps(options.max_steps.value_or(0));
  spec.set_seed(options.seed.value_or(0));
  const std::string frozen = absl::StrJoin(options.freeze, ",");
  ABSL_RETURN_IF_ERROR(CheckUtf8("--freeze", frozen));
  if (!frozen.empty()) spec.set_freeze(frozen);
  spec.set_engine(EngineSpec(options.engine));
  ABSL_ASSIGN_OR_RETURN(*spec.mutable_schedule(), MakeScheduleSpec(options));
  return spec;
}

absl::StatusOr<proto::CheckpointSpec> MakeCheckpointSpec(const CheckpointOptions& options) {
  constexpr int kMostKept = 10'000;
  constexpr std::string_view kWithDir = "a job with --output or --checkpoint-dir";
  const bool wanted = !options.dir.empty();
  ABSL_RETURN_IF_ERROR(
      CheckApplies("--checkpoint-every", options.every_steps || options.every, wanted, kWithDir));
  ABSL_RETURN_IF_ERROR(
      CheckApplies("--checkpoint-keep", options.keep.has_value(), wanted, kWithDir));
  proto::CheckpointSpec spec;
  if (!wanted) return spec;
  const absl::Duration every = absl::FromChrono(options.every.value_or(std::chrono::minutes(1)));
  if (options.every_steps.value_or(1) < 1 || every <= absl::ZeroDuration() ||
      (options.every_steps && options.every)) {
    return absl::InvalidArgumentError(
        "--checkpoint-every must be either a number of steps or a time, and above 0");
  }
  spec.set_dir(options.dir);
  spec.set_every_steps(options.every_steps.value_or(0));
  if (!options.every_steps) spec.set_every_seconds(absl::ToDoubleSeconds(every));
  spec.set_keep(options.keep.value_or(3));
  ABSL_RETURN_IF_ERROR(CheckRange("--checkpoint-keep", spec.keep(), 1, kMostKept));
  return spec;
}

proto::Selection MakeSelection(const SelectionOptions& options, bool classifies) {
  proto::Selection spec;
  spec.set_monitor(
      MetricSpec(options.monitor.value_or(classifies ? Metric::kAccuracy : Metric::kLoss)));
  spec.set_keep_best(options.keep_best);
  spec.set_patience(options.patience.value_or(0));
  return spec;
}

absl::Status AddRules(const DataOptions& options, proto::DataSpec& spec) {
  if (!options.schema.empty()) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<proto::ColumnRule> rules,
                          ReadSchemaFile(options.schema));
    spec.mutable_rules()->Assign(rules.begin(), rules.end());
  }
  std::vector<std::string_view> labels;
  for (const proto::ColumnRule& rule : spec.rules()) {
    if (rule.label()) labels.push_back(rule.name());
  }
  if (spec.label_column().empty()) spec.set_label_column(absl::StrJoin(labels, ","));
  for (const std::string& name : options.categorical) {
    ABSL_RETURN_IF_ERROR(CheckUtf8("--categorical", name));
    proto::ColumnRule& rule = *spec.add_rules();
    rule.set_name(name);
    rule.set_type(proto::ColumnRule::CATEGORY);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<proto::JobSpec> MakeJobSpec(const ContextOptions& context, const FitOptions& fit) {
  ABSL_RETURN_IF_ERROR(CheckUtf8("--init-weights", fit.init_weights));
  ABSL_RETURN_IF_ERROR(CheckUtf8("--continue-from", fit.continue_from));
  ABSL_RETURN_IF_ERROR(CheckRange("--patience", fit.selection.patience.value_or(1), 1, kMaxEpochs));

  proto::JobSpec spec;
  spec.set_name(context.name);
  spec.mutable_data()->set_shape(fit.reading.shape);
  ABSL_RETURN_IF_ERROR(AddWindowFlags(fit.reading, *spec.mutable_data()));
  if (!fit.data.empty()) {
    // Whether it needs labels is not known yet.
    ABSL_ASSIGN_OR_RETURN(*spec.mutable_data(),
                          MakeDataSpec("--data", fit.data, fit.reading, proto::DataSpec::UNUSED));
  }
  ABSL_RETURN_IF_ERROR(CheckUtf8("--model", fit.model));
  spec.set_model(fit.model);
  spec.set_init_weights(fit.init_weights);
  spec.set_continue_from(fit.continue_from);
  if (fit.new_head) spec.set_new_head(true);
  ABSL_ASSIGN_OR_RETURN(*spec.mutable_cluster(), MakeClusterSpec(context));
  ABSL_ASSIGN_OR_RETURN(*spec.mutable_training(), MakeTrainingSpec(fit, context));
  if (const proto::Augmentation& changes = spec.training().augmentation();
      changes.has_random_crop())
    *spec.mutable_data()->mutable_random_crop() = changes.random_crop();
  ABSL_ASSIGN_OR_RETURN(*spec.mutable_checkpoints(), MakeCheckpointSpec(fit.checkpoints));
  return spec;
}

absl::StatusOr<std::vector<std::string>> CompleteJobSpec(const FitOptions& fit,
                                                         const ModelSource& source,
                                                         proto::JobSpec& spec) {
  std::vector<std::string> notes;
  proto::TrainingSpec& training = *spec.mutable_training();
  ABSL_ASSIGN_OR_RETURN(*training.mutable_loss(), MakeLossSpec(fit.loss, source));
  ABSL_ASSIGN_OR_RETURN(*training.mutable_optimizer(), MakeOptimizerSpec(fit, source, notes));
  ABSL_RETURN_IF_ERROR(SetNormalization(fit.normalization, source, training));
  *training.mutable_selection() =
      MakeSelection(fit.selection, Classifies(training.loss(), source.saved.graph()));
  if (const proto::Recipe& recipe = source.saved.recipe();
      recipe.has_plateau() && !fit.schedule.kind) {
    training.mutable_schedule()->set_kind(proto::ScheduleSpec::PLATEAU);
    *training.mutable_schedule()->mutable_plateau() = recipe.plateau();
  }
  ABSL_RETURN_IF_ERROR(SettlePlateau(fit, training));
  for (const Metric metric : fit.metrics) spec.add_metrics(MetricSpec(metric));
  spec.mutable_data()->set_labels(LabelsFor(training.loss()));
  spec.mutable_data()->set_measures_labels(TargetsInputByDefault(training.loss(), source));
  ABSL_RETURN_IF_ERROR(RequestFields(source, *spec.mutable_data()));
  PadMasksAsIgnored(source.saved.graph(), *spec.mutable_data());
  ABSL_RETURN_IF_ERROR(CheckDataSpec(spec.data()));
  return notes;
}

absl::Status SetNormalization(const std::optional<NormalizationOptions>& options,
                              const ModelSource& source, proto::TrainingSpec& training) {
  using Kind = NormalizationOptions::Kind;
  static_assert(static_cast<int>(Kind::kStandard) == proto::Normalization::STANDARD);
  const proto::Recipe& recipe = source.saved.recipe();
  proto::Normalization& spec = *training.mutable_normalization();
  const bool fresh = source.build && !source.weights &&
                     training.loss().target() != proto::LossSpec::INPUT &&
                     !source.saved.schema().has_windowing();
  spec.set_otherwise(fresh ? proto::Normalization::STANDARDIZED : proto::Normalization::AS_STORED);
  if (!options) {
    // podring's own weights record any normalization but the one that is BYTES_AS_PIXELS.
    if (recipe.has_normalization() || (source.weights && source.weights->from_podring))
      spec = recipe.normalization();
    for (const proto::Field& input : source.saved.schema().inputs()) {
      if (input.has_normalization()) *training.add_input_normalizations() = input.normalization();
    }
    return absl::OkStatus();
  }
  ABSL_RETURN_IF_ERROR(CheckApplies("a mean or std",
                                    !options->mean.empty() || !options->std.empty(),
                                    options->kind == Kind::kGiven, "--normalize MEAN/STD"));
  ABSL_RETURN_IF_ERROR(
      CheckApplies("--normalize", options->kind == Kind::kGiven || options->kind == Kind::kStandard,
                   !source.saved.schema().has_windowing(), "data without --window"));
  const auto& inputs = source.saved.graph().inputs();
  ABSL_RETURN_IF_ERROR(
      CheckApplies("--normalize", options->kind == Kind::kGiven || options->kind == Kind::kStandard,
                   source.build || std::ranges::count(inputs, kFloat32, &proto::Value::dtype) > 0,
                   "a model that takes real numbers"));
  spec.set_kind(static_cast<proto::Normalization::Kind>(options->kind));
  spec.mutable_mean()->Assign(options->mean.begin(), options->mean.end());
  spec.mutable_std()->Assign(options->std.begin(), options->std.end());
  return absl::OkStatus();
}

absl::Status SetBatching(int batch_size, int replicas, int executors, proto::TrainingSpec& spec) {
  ABSL_RETURN_IF_ERROR(CheckRange("--replicas", replicas, 1, kMaxReplicas));
  if (replicas < executors) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%d executors need a replica each, but --replicas is %d; raise --replicas or lower "
        "--num-executors",
        executors, replicas));
  }
  ABSL_RETURN_IF_ERROR(CheckRange("--batch-size", batch_size, 1, kMaxBatchSize));
  spec.set_replicas(replicas);
  spec.set_batch_size(batch_size);
  return absl::OkStatus();
}

proto::Metric::Kind MetricSpec(Metric metric) {
  static_assert(static_cast<int>(Metric::kPoisson) == proto::Metric::Kind_MAX);
  return static_cast<proto::Metric::Kind>(metric);
}

proto::TrainingSpec::Engine EngineSpec(FitOptions::Engine engine) {
  return engine == FitOptions::Engine::kTorch ? proto::TrainingSpec::TORCH
                                              : proto::TrainingSpec::AUTO;
}

absl::StatusOr<proto::DataSpec> MakeDataSpec(std::string_view flag, const std::string& uri,
                                             const DataOptions& options,
                                             proto::DataSpec::Labels labels) {
  if (uri.empty())
    return absl::InvalidArgumentError(
        absl::StrCat(flag, " is missing; give a dataset's file or folder"));
  ABSL_RETURN_IF_ERROR(CheckUtf8(flag, uri));
  ABSL_RETURN_IF_ERROR(CheckUtf8("--test-data", options.test_data));
  ABSL_RETURN_IF_ERROR(CheckUtf8("--validation-data", options.validation_data));
  ABSL_RETURN_IF_ERROR(CheckUtf8("--label-column", options.label_column));

  proto::DataSpec spec;
  spec.set_uri(uri);
  spec.set_test_uri(options.test_data);
  spec.set_validation_split(options.validation_split);
  spec.set_validation_last(options.validation_last);
  ABSL_RETURN_IF_ERROR(AddWindowFlags(options, spec));
  ABSL_RETURN_IF_ERROR(AddImageFlags(options, spec));
  spec.set_label_column(options.label_column);
  spec.set_shape(options.shape);
  spec.set_validation_uri(options.validation_data);
  spec.set_labels(labels);
  for (const auto& [name, columns] : options.inputs) {
    ABSL_RETURN_IF_ERROR(CheckUtf8("--input", name + absl::StrJoin(columns, "")));
    if (columns.empty() ||
        std::ranges::count(spec.schema().inputs(), name, &proto::Field::name) > 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("--input ", Quoted(name), " needs columns, and may be given only once"));
    }
    proto::Field& input = *spec.mutable_schema()->add_inputs();
    input.set_name(name);
    input.mutable_columns()->Assign(columns.begin(), columns.end());
  }
  ABSL_RETURN_IF_ERROR(CheckUtf8("--ignore-columns", absl::StrJoin(options.ignore_columns, "")));
  spec.mutable_ignore_columns()->Assign(options.ignore_columns.begin(),
                                        options.ignore_columns.end());
  ABSL_RETURN_IF_ERROR(AddRules(options, spec));
  if (options.class_order) {
    const bool text = *options.class_order == DataOptions::ClassOrder::kText;
    spec.set_class_order(text ? proto::DataSpec::TEXT : proto::DataSpec::NUMBER);
  }
  ABSL_RETURN_IF_ERROR(CheckDataSpec(spec));
  return spec;
}

}  // namespace podring
