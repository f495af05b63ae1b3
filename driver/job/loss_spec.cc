#include "driver/job/loss_spec.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/text/counted.h"
#include "common/text/flag_checks.h"
#include "data/dataset.h"
#include "data/transforms/augmentation.h"
#include "data/transforms/label_maps.h"
#include "models/graph/calls.h"
#include "models/metrics/scoring.h"
#include "storage/uri.h"

namespace podring {
namespace {

using proto::LossSpec;

static_assert(static_cast<int>(LossOptions::Kind::kModel) == LossSpec::MODEL &&
                  static_cast<int>(LossOptions::Target::kInput) == LossSpec::INPUT,
              "the public enums are in the order of the spec's");

bool LabelsFitOutput(const ModelSource& source) {
  return LabelSize(source.catalog) == CountOf(PredictionDims(source.saved.graph()));
}

// Whether the input is the recipe's target only because no label fitted when it was made.
bool InputGivesWayToLabels(const ModelSource& source) {
  const proto::Recipe& recipe = source.saved.recipe();
  return !source.saved.graph().has_scoring() && recipe.loss().target() == LossSpec::INPUT &&
         recipe.has_input_asked_for() && !recipe.input_asked_for();
}

// For a loss that the model did not ask for.
LossSpec::Target LikelyTarget(const LossSpec& loss, const ModelSource& source) {
  if (NeedsClasses(loss)) return LossSpec::CLASS;
  const LossSpec::Target own = source.saved.recipe().loss().target();
  if (own != LossSpec::CLASS) return own;
  const bool takes_classes = loss.kind() != LossSpec::MSE;
  const LossSpec::Target usual = takes_classes ? LossSpec::CLASS : LossSpec::NUMBERS;
  if (source.build) return usual;
  const proto::Graph& graph = source.saved.graph();
  const int64_t outputs = CountOf(PredictionDims(graph));
  if (const auto& labels = source.catalog.labels();
      takes_classes && labels.size() == 1 && labels[0].classes() &&
      (outputs == 1 || outputs == LabelSize(source.catalog) ||
       static_cast<double>(outputs) == labels[0].most() + 1)) {
    return LossSpec::CLASS;
  }
  if (LabelsFitOutput(source)) return LossSpec::NUMBERS;
  return graph.inputs_size() == 1 && outputs == CountOf(DimsOfSample(graph.inputs(0)))
             ? LossSpec::INPUT
             : usual;
}

absl::Status CheckLossFits(const LossSpec& loss, const ModelSource& source) {
  const proto::Graph& graph = source.saved.graph();
  const auto refuse = [&](std::string_view cause) { return storage::BadFile(source.name, cause); };
  if (graph.has_scoring() != (loss.kind() == LossSpec::MODEL)) {
    return refuse(graph.has_scoring()
                      ? "computes its own loss; leave --loss out"
                      : "has no loss of its own; choose another --loss, or let forward "
                        "take a target");
  }
  const bool takes_class = source.saved.recipe().loss().target() == LossSpec::CLASS;
  if (!graph.labels().empty() && takes_class != (loss.target() == LossSpec::CLASS)) {
    return refuse(absl::StrCat("has a loss that takes ", takes_class ? "a class" : "numbers",
                               "; leave --target out, or pass the model.py"));
  }
  if (graph.has_scoring() && graph.labels().empty() && loss.target() == LossSpec::NUMBERS) {
    return refuse(
        "has a loss that reads no label; leave --target out, or pass a model.py whose loss takes "
        "the target");
  }
  if (source.build && loss.kind() == LossSpec::NLL) {
    return refuse("gives logits, and --loss nll needs their log-softmax; use cross-entropy");
  }
  if (source.build && loss.kind() == LossSpec::BCE) {
    return refuse("gives logits, and --loss bce needs probabilities; use bce-with-logits");
  }
  return CheckApplies("--target numbers or input", loss.target() != LossSpec::CLASS,
                      !NeedsClasses(loss), "--loss mse, bce, bce-with-logits or model");
}

// A supplied loss is part of the graph, so only tracing can change it.
absl::Status CheckKeepsSuppliedLoss(const LossSpec& loss, const ModelSource& source) {
  const LossSpec& own = source.saved.recipe().loss();
  if (!own.supplied()) return absl::OkStatus();
  const bool same_ignored = loss.has_ignore_index() == own.has_ignore_index() &&
                            loss.ignore_index() == own.ignore_index();
  const std::string_view changed =
      !same_ignored                                                    ? "--ignore-index"
      : loss.label_smoothing() != own.label_smoothing()                ? "--label-smoothing"
      : !std::ranges::equal(loss.class_weights(), own.class_weights()) ? "--class-weights"
                                                                       : "";
  if (changed.empty()) return absl::OkStatus();
  return storage::BadFile(source.name,
                          absl::StrCat("was made with another ", changed,
                                       "; leave it out, or pass the model.py with these weights"));
}

absl::Status TakeIgnoreIndex(const LossOptions& options, const proto::Graph& graph,
                             LossSpec& loss) {
  if (!options.ignore_index) return absl::OkStatus();
  const Scoring scoring = graph.has_scoring() ? ScoringOf(loss, graph) : Scoring();
  loss.set_ignore_index(*options.ignore_index);
  return CheckApplies("--ignore-index", /*given=*/true,
                      scoring.has_probabilities() && scoring.positions > 1,
                      "masks, under cross-entropy or a loss of the model's own");
}

absl::Status TakeLossSettings(const LossOptions& options, LossSpec& loss) {
  ABSL_RETURN_IF_ERROR(CheckApplies("--label-smoothing", options.label_smoothing.has_value(),
                                    loss.kind() == LossSpec::CROSS_ENTROPY || loss.supplied(),
                                    "--loss cross-entropy"));
  ABSL_RETURN_IF_ERROR(CheckApplies("--class-weights", !options.class_weights.empty(),
                                    NeedsClasses(loss) || loss.supplied(),
                                    "--loss cross-entropy or nll"));
  if (options.label_smoothing) loss.set_label_smoothing(*options.label_smoothing);
  if (!options.class_weights.empty()) {
    loss.mutable_class_weights()->Assign(options.class_weights.begin(),
                                         options.class_weights.end());
  }
  ABSL_RETURN_IF_ERROR(CheckRange("--label-smoothing", loss.label_smoothing(), 0.0, 1.0));
  for (const double weight : loss.class_weights()) {
    ABSL_RETURN_IF_ERROR(CheckRange("each of --class-weights", weight, 0.0, kMaxFloat));
  }
  if (!loss.class_weights().empty() && std::ranges::max(loss.class_weights()) == 0) {
    return absl::InvalidArgumentError("--class-weights are all 0; give some class a weight");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LossSpec> MakeLossSpec(const LossOptions& options, const ModelSource& source) {
  const proto::Graph& graph = source.saved.graph();
  LossSpec loss = source.saved.recipe().loss();
  if (graph.has_scoring()) loss.set_kind(LossSpec::MODEL);
  const bool as_supplied = loss.supplied() && options.kind == LossOptions::Kind::kCrossEntropy;
  if (options.kind && static_cast<LossSpec::Kind>(*options.kind) != loss.kind() && !as_supplied) {
    if (loss.predicts_probabilities())
      return storage::BadFile(source.name, "was made for its own loss; leave --loss out");
    loss.Clear();
    loss.set_kind(static_cast<LossSpec::Kind>(*options.kind));
    loss.set_target(LikelyTarget(loss, source));
  }
  if (InputGivesWayToLabels(source) && LabelsFitOutput(source) && !NeedsClasses(loss)) {
    loss.set_target(LossSpec::NUMBERS);
  }
  // Such a loss needs no labels.
  if (graph.has_scoring() && graph.labels().empty()) loss.set_target(LossSpec::INPUT);
  if (options.target) loss.set_target(TargetSpec(*options.target));
  ABSL_RETURN_IF_ERROR(CheckLossFits(loss, source));
  ABSL_RETURN_IF_ERROR(TakeLossSettings(options, loss));
  ABSL_RETURN_IF_ERROR(TakeIgnoreIndex(options, graph, loss));
  ABSL_RETURN_IF_ERROR(CheckKeepsSuppliedLoss(loss, source));
  return loss;
}

bool TargetDependsOnLabels(const LossOptions& options, const ModelSource& source) {
  LossSpec loss = source.saved.recipe().loss();
  if (options.target || source.build || source.saved.graph().has_scoring()) return false;
  if (InputGivesWayToLabels(source)) return true;
  if (options.kind) loss.set_kind(static_cast<LossSpec::Kind>(*options.kind));
  return loss.target() == LossSpec::CLASS && !NeedsClasses(loss);
}

bool TargetsInputByDefault(const LossSpec& loss, const ModelSource& source) {
  const proto::Recipe& recipe = source.saved.recipe();
  // A loss that was offered a label and never reads it leaves no choice.
  const bool no_choice =
      source.saved.graph().has_scoring() && recipe.loss().target() != LossSpec::INPUT;
  return loss.target() == LossSpec::INPUT && !recipe.input_asked_for() && !no_choice;
}

bool NeedsClasses(const LossSpec& loss) {
  return loss.kind() == LossSpec::CROSS_ENTROPY || loss.kind() == LossSpec::NLL;
}

LossSpec::Target TargetSpec(LossOptions::Target target) {
  return static_cast<LossSpec::Target>(target);
}

proto::DataSpec::Labels LabelsFor(const LossSpec& loss) {
  if (loss.target() == LossSpec::CLASS) return proto::DataSpec::CLASSES;
  return loss.target() == LossSpec::NUMBERS ? proto::DataSpec::NUMBERS : proto::DataSpec::UNUSED;
}

bool Classifies(const LossSpec& loss, const proto::Graph& graph, int classes) {
  if (loss.target() != LossSpec::CLASS) return false;
  // Under a loss of the model's own, only a score for each class is understood.
  return !graph.has_scoring() || CountOf(PredictionDims(graph)) >= std::max(classes, 2);
}

bool CountsCorrect(const LossSpec& loss, const proto::Graph& graph) {
  if (loss.kind() == LossSpec::BCE || loss.kind() == LossSpec::BCE_WITH_LOGITS)
    return CountOf(PredictionDims(graph)) == 1;
  return loss.kind() == LossSpec::CROSS_ENTROPY || loss.kind() == LossSpec::NLL;
}

std::string TargetNote(const LossSpec& loss, const ModelSource& source,
                       const proto::DataInfo& data) {
  if (loss.target() == LossSpec::CLASS) return "the target is the label, as a class";
  if (loss.supplied()) {
    return absl::StrCat(
        "the target is the label, as a class for each pixel, under cross-entropy",
        loss.has_ignore_index() ? absl::StrCat(" that ignores ", loss.ignore_index()) : "");
  }
  if (loss.target() == LossSpec::NUMBERS) {
    return absl::StrCat("the target is the label, as ",
                        Counted(TargetSize(data.schema()), "number"));
  }
  return TargetsInputByDefault(loss, source)
             ? "the target is the input, since no label fits the output"
             : "the target is the input";
}

std::vector<std::string> LossNotes(const ModelSource& source, const proto::Graph& graph,
                                   const proto::TrainingSpec& training,
                                   const proto::Schema& schema) {
  std::vector<std::string> notes;
  if (graph.has_scoring() && training.replicas() > 1) {
    if (graph.loss_scope() == proto::Graph::EACH_SLICE) {
      notes.push_back(absl::StrCat(
          "the loss of ", source.name,
          " is no sum over samples, so it trains per replica, as in DDP: each takes it on its own "
          "slice of the batch; --replicas 1 takes it on the whole batch"));
    } else if (graph.loss_scope() == proto::Graph::UNEXAMINED) {
      notes.push_back(absl::StrCat(
          source.name,
          " is from an earlier podring, so its loss trains per replica, as in DDP; unless that "
          "loss "
          "is a plain mean, pass the model's source as --model and its weights as --init-weights"));
    }
  }
  const proto::Augmentation& augmentation = training.augmentation();
  if (training.loss().target() == LossSpec::NUMBERS &&
      (augmentation.flip() || augmentation.crop_padding() > 0)) {
    const auto maps = LabelMaps(graph, training, schema);
    notes.emplace_back(
        maps.ok() && std::ranges::any_of(*maps, &std::optional<ImageMap>::has_value)
            ? "each label is a map of its image, and moves with it"
            : "the labels are no maps, so they stay as they are when an image moves");
  }
  return notes;
}

}  // namespace podring
