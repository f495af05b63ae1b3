#include "driver/job/job_spec.h"

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/time.h>

#include <string_view>
#include <utility>

#include "common/text/flag_checks.h"
#include "common/text/quoted.h"
#include "data/dataset.h"
#include "driver/clusters/cluster_spec.h"
#include "driver/job/loss_spec.h"
#include "driver/job/optimizer_spec.h"

namespace podring {
namespace {

proto::TrainingSpec::Precision PrecisionSpec(FitOptions::Precision precision) {
  return precision == FitOptions::Precision::kBf16 ? proto::TrainingSpec::BF16
                                                   : proto::TrainingSpec::FLOAT32;
}

absl::StatusOr<proto::TrainingSpec> MakeTrainingSpec(const FitOptions& options,
                                                     const ContextOptions& context) {
  proto::TrainingSpec spec;
  const int most = context.max_executors.value_or(context.num_executors);
  const int replicas = options.replicas.value_or(most);
  ABSL_RETURN_IF_ERROR(SetBatching(options.batch_size, replicas, context.num_executors, spec));
  if (replicas < most) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--max-executors is %d, but each executor needs a replica and --replicas is %d; raise "
        "--replicas or lower --max-executors",
        most, replicas));
  }
  ABSL_RETURN_IF_ERROR(CheckRange("--epochs", options.epochs, 1, kMaxEpochs));
  if (options.max_steps.value_or(1) < 1) {
    return absl::InvalidArgumentError("--max-steps must be at least 1; leave it out for no limit");
  }
  if (const double norm = options.clip_norm.value_or(1); !(norm > 0) || norm > kMaxFloat) {
    return absl::InvalidArgumentError(
        "--clip-norm must be a finite number above 0; leave it out for no clipping");
  }
  ABSL_RETURN_IF_ERROR(CheckRange("--erase", options.augmentation.erase, 0.0, 1.0));
  if (options.precision == FitOptions::Precision::kBf16 &&
      options.engine == FitOptions::Engine::kTorch) {
    return absl::InvalidArgumentError(
        "--engine torch computes only in float32; leave out either it or --precision bf16");
  }

  spec.set_epochs(options.epochs);
  spec.set_max_steps(options.max_steps.value_or(0));
  spec.set_shuffle(options.shuffle);
  if (options.drop_last) spec.set_drop_last(true);
  spec.set_seed(options.seed);
  spec.set_engine(EngineSpec(options.engine));
  spec.set_precision(PrecisionSpec(options.precision));
  spec.set_wire_precision(PrecisionSpec(options.wire_precision));
  spec.set_max_gradient_norm(options.clip_norm.value_or(0));
  ABSL_ASSIGN_OR_RETURN(*spec.mutable_schedule(), MakeScheduleSpec(options));
  proto::Augmentation& augmentation = *spec.mutable_augmentation();
  augmentation.set_crop_padding(options.augmentation.crop);
  augmentation.set_flip(options.augmentation.flip);
  augmentation.set_erase_probability(options.augmentation.erase);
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

absl::Status CheckSelection(const FitOptions& options) {
  const SelectionOptions& given = options.selection;
  const bool selects = given.keep_best || given.patience.has_value();
  if (selects && options.reading.validation_split == 0 && options.reading.validation_data.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat(given.keep_best ? "--keep-best" : "--patience",
                     " needs scores to go by; pass --validation-split or --validation-data"));
  }
  ABSL_RETURN_IF_ERROR(
      CheckApplies("--monitor", given.monitor.has_value(), selects, "--keep-best or --patience"));
  return CheckRange("--patience", given.patience.value_or(1), 1, kMaxEpochs);
}

absl::StatusOr<proto::Selection> MakeSelection(const SelectionOptions& options, bool classifies) {
  using Monitor = SelectionOptions::Monitor;
  ABSL_RETURN_IF_ERROR(CheckApplies("--monitor accuracy", options.monitor == Monitor::kAccuracy,
                                    classifies, "a model that predicts classes"));
  proto::Selection spec;
  if (!classifies || options.monitor == Monitor::kLoss) spec.set_monitor(proto::Selection::LOSS);
  spec.set_keep_best(options.keep_best);
  spec.set_patience(options.patience.value_or(0));
  return spec;
}

}  // namespace

absl::StatusOr<proto::JobSpec> MakeJobSpec(const ContextOptions& context, const FitOptions& fit) {
  ABSL_RETURN_IF_ERROR(CheckUtf8("--init-weights", fit.init_weights));
  ABSL_RETURN_IF_ERROR(CheckSelection(fit));

  proto::JobSpec spec;
  spec.set_name(context.name);
  spec.mutable_data()->set_shape(fit.reading.shape);
  if (!fit.data.empty()) {
    // Whether it needs labels is not known yet.
    ABSL_ASSIGN_OR_RETURN(*spec.mutable_data(),
                          MakeDataSpec("--data", fit.data, fit.reading, proto::DataSpec::UNUSED));
  }
  spec.set_model(fit.model);
  spec.set_init_weights(fit.init_weights);
  ABSL_ASSIGN_OR_RETURN(*spec.mutable_cluster(), MakeClusterSpec(context));
  ABSL_ASSIGN_OR_RETURN(*spec.mutable_training(), MakeTrainingSpec(fit, context));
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
  ABSL_ASSIGN_OR_RETURN(*training.mutable_normalization(),
                        MakeNormalization(fit.normalization, source));
  ABSL_ASSIGN_OR_RETURN(
      *training.mutable_selection(),
      MakeSelection(fit.selection, Classifies(training.loss(), source.saved.graph())));
  spec.mutable_data()->set_labels(LabelsFor(training.loss()));
  spec.mutable_data()->set_measures_labels(TargetsInputByDefault(training.loss(), source));
  FollowClassOrder(source, *spec.mutable_data());
  ABSL_RETURN_IF_ERROR(CheckDataSpec(spec.data()));
  return notes;
}

absl::StatusOr<proto::Normalization> MakeNormalization(
    const std::optional<NormalizationOptions>& options, const ModelSource& source) {
  using Kind = NormalizationOptions::Kind;
  static_assert(static_cast<int>(Kind::kStandard) == proto::Normalization::STANDARD);
  if (!options) return source.saved.recipe().normalization();
  ABSL_RETURN_IF_ERROR(CheckApplies("a mean or std",
                                    !options->mean.empty() || !options->std.empty(),
                                    options->kind == Kind::kGiven, "--normalize MEAN/STD"));
  proto::Normalization spec;
  spec.set_kind(static_cast<proto::Normalization::Kind>(options->kind));
  spec.mutable_mean()->Assign(options->mean.begin(), options->mean.end());
  spec.mutable_std()->Assign(options->std.begin(), options->std.end());
  return spec;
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

proto::TrainingSpec::Engine EngineSpec(FitOptions::Engine engine) {
  return engine == FitOptions::Engine::kTorch ? proto::TrainingSpec::TORCH
                                              : proto::TrainingSpec::AUTO;
}

void FollowClassOrder(const ModelSource& source, proto::DataSpec& data) {
  if (data.class_order() != proto::DataSpec::AUTO) return;
  bool own_labels = true;
  for (int label = 0; label < source.saved.class_names_size(); ++label) {
    uint64_t number = 0;
    if (!absl::SimpleAtoi(source.saved.class_names(label), &number)) return;
    own_labels = own_labels && std::cmp_equal(number, label);
  }
  if (!own_labels) data.set_class_order(proto::DataSpec::TEXT);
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
  spec.set_label_column(options.label_column);
  spec.set_shape(options.shape);
  spec.set_validation_uri(options.validation_data);
  spec.set_labels(labels);
  if (options.class_order) {
    const bool text = *options.class_order == DataOptions::ClassOrder::kText;
    spec.set_class_order(text ? proto::DataSpec::TEXT : proto::DataSpec::NUMBER);
  }
  ABSL_RETURN_IF_ERROR(CheckDataSpec(spec));
  return spec;
}

}  // namespace podring
