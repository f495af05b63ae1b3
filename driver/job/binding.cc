#include "driver/job/binding.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <ranges>
#include <vector>

#include "common/text/counted.h"
#include "common/text/quoted.h"
#include "data/schema.h"
#include "data/transforms/augmentation.h"
#include "data/transforms/label_maps.h"
#include "driver/job/data_glance.h"
#include "driver/job/loss_spec.h"
#include "driver/job/padded_lists.h"
#include "driver/job/series_source.h"
#include "models/files/new_head.h"
#include "models/files/safetensors.h"
#include "models/files/safetensors_format.h"
#include "models/graph/calls.h"
#include "models/graph/freeze.h"
#include "models/metrics/scoring.h"
#include "storage/uri.h"

namespace podring {
namespace {

using Purpose = Model::Purpose;

template <typename... Arguments>
absl::Status Misfit(const absl::FormatSpec<Arguments...>& format, const Arguments&... arguments) {
  return absl::InvalidArgumentError(absl::StrFormat(format, arguments...));
}

std::vector<int64_t> Squeezed(absl::Span<const int64_t> dims) {
  std::vector<int64_t> kept(dims.begin(), dims.end());
  std::erase(kept, 1);
  return kept;
}

// A sample may be flattened, but one image is not another of the same size. Flat values take the
// model's dimensions only under --shape, since their order cannot be seen.
absl::Status CheckShape(const std::string& name, const Model& model, int index, const Task& task,
                        const Shape& shape) {
  const proto::Value& value = model.graph().inputs(index);
  const bool lone = model.graph().inputs_size() == 1;
  const Shape input = ShapeOfDims(DimsOfSample(value));
  const int64_t size = input.size();
  const bool flat =
      input.plane() == 1 || (shape.plane() == 1 && (!task.data.shape().empty() || !lone));
  if (size == shape.size() && (flat || Squeezed({input.channels, input.height, input.width}) ==
                                           Squeezed({shape.channels, shape.height, shape.width}))) {
    return absl::OkStatus();
  }
  std::string_view fix = "make the model for that shape, or use data of the model's";
  if (size == shape.size()) fix = "make the model for that shape, or pass --shape if it is wrong";
  if (size == shape.size() + 1 && task.data.labels() == proto::DataSpec::UNUSED) {
    fix = "pass --label-column none if no column is a label";
  }
  return Misfit("%s takes %s of %s, but those of %s are %v; %s", name,
                lone ? "samples" : "values for " + Quoted(value.name()),
                DimsText(DimsOfSample(value)),
                task.data.uri().empty() ? "--shape" : task.data.uri(), shape, fix);
}

absl::Status CheckInputs(const std::string& name, const Model& model, const Task& task,
                         const proto::Schema& schema) {
  if (schema.has_windowing())
    return CheckFitsWindows(name, model, schema.windowing(), task.training);
  for (int i = 0; i < std::min(model.graph().inputs_size(), schema.inputs_size()); ++i) {
    ABSL_RETURN_IF_ERROR(CheckShape(name, model, i, task, ShapeOf(schema.inputs(i))));
  }
  return absl::OkStatus();
}

absl::Status CheckClasses(const ModelSource& source, const Model& model, const Task& task,
                          const proto::DataInfo& data) {
  const int64_t outputs = CountOf(PredictionDims(model.graph()));
  if (Squeezed(PredictionDims(model.graph())).size() > 1) {
    return Misfit(
        "%s gives %s values for a sample, not a score for each class; change its last layer, or "
        "choose another --loss and --target",
        source.name, absl::StrJoin(PredictionDims(model.graph()), "x"));
  }
  const bool binary = outputs == 1 && !NeedsClasses(task.training.loss());
  if ((binary ? 2 : outputs) < data.classes()) {
    std::string fix = outputs == 1 && !binary ? "give it one for each, or choose another --loss"
                                              : "give its last layer one for each class";
    if (task.purpose == Purpose::kTraining && source.saved.recipe().batch_size() > 0) {
      fix += ", with --new-head and this one's model.safetensors as --init-weights";
    }
    return Misfit("%s has %s, but %s has %d classes; %s", source.name, Counted(outputs, "output"),
                  task.data.uri(), data.classes(), fix);
  }
  const int weights = task.training.loss().class_weights_size();
  if (weights != 0 && weights != outputs) {
    return Misfit("--class-weights has %d weights, but %s has %d outputs; give one for each",
                  weights, source.name, outputs);
  }
  const auto& known = source.saved.schema().class_names();
  for (const std::string& name : data.schema().class_names()) {
    if (task.purpose != Purpose::kScoring || known.empty() || std::ranges::count(known, name) > 0)
      continue;
    return Misfit(
        "%s has the class %s, which %s does not know; give it the classes of the training data",
        task.data.uri(), Quoted(name), source.name);
  }
  return absl::OkStatus();
}

// A model that podring trained has a divisor, and took a folder's number for its label unless its
// class names say otherwise. A weights file has no class names, whoever trained it.
absl::Status CheckClassOrder(const ModelSource& source, const Task& task,
                             const proto::DataInfo& data) {
  const bool trained_here =
      !source.saved.schema().class_names().empty() ||
      (source.saved.recipe().normalization().divisor() != 0 && !source.weights);
  if (task.purpose != Purpose::kScoring || !data.ambiguous_classes() || trained_here) {
    return absl::OkStatus();
  }
  return Misfit(
      "the class folders of %s are named by numbers, and %s does not say which output is which; "
      "pass --class-order text if it was trained on torchvision's ImageFolder, which counts them "
      "from 0 in the order 0, 1, 10, 2, or --class-order number if a folder's number is its label",
      task.data.uri(), source.name);
}

// The values that the loss compares a prediction with.
int64_t ComparedSize(const proto::LossSpec& loss, const proto::DataInfo& data) {
  if (loss.target() == proto::LossSpec::CLASS) return data.classes();
  if (loss.target() == proto::LossSpec::NUMBERS) return TargetSize(data.schema());
  return CountOf(data.schema().inputs(0).dims());
}

// PyTorch refuses both too.
absl::Status CheckCanLearn(const std::string& name, const Model& model,
                           const proto::TrainingSpec& training) {
  if (std::ranges::none_of(model.variables(), &Variable::trained)) {
    return Misfit("%s has no parameter to train; unfreeze some, and give them to its optimizer",
                  name);
  }
  if (training.batch_size() > training.replicas()) return absl::OkStatus();
  for (const proto::Call& call : model.function().calls()) {
    if (IsOneOf(call, {"batch_norm"}) && ArgumentOf(call, "training").flag() &&
        SampleDims(call.results(0)) && ShapeOfDims(DimsOfSample(call.results(0))).plane() == 1 &&
        call.results(0).dims_size() <= 4) {
      return Misfit(
          "the batch norm %s of %s would see one value at a time; make --batch-size at least twice "
          "--replicas",
          Quoted(call.module()), name);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckSyncBatchNorm(const ModelSource& source, const Model& model,
                                const proto::TrainingSpec& training) {
  const auto measures = [](const proto::Call& call) {
    return BaseName(call).ends_with("batch_norm") && ArgumentOf(call, "training").flag();
  };
  const std::string& layer = source.saved.recipe().sync_batch_norm();
  if (!layer.empty() && training.replicas() > 1 &&
      std::ranges::any_of(model.function().calls(), measures)) {
    return Misfit(
        "%s has the SyncBatchNorm %s, but each of the %d replicas would normalize its own slice; "
        "pass --num-executors 1 --replicas 1, or use BatchNorm",
        source.name, Quoted(layer), training.replicas());
  }
  return absl::OkStatus();
}

absl::Status CheckFit(const ModelSource& source, const Model& model, const Task& task,
                      const proto::DataInfo& data) {
  ABSL_RETURN_IF_ERROR(CheckInputs(source.name, model, task, data.schema()));
  if (task.purpose == Purpose::kPrediction) {
    if (model.predicts()) return absl::OkStatus();
    return Misfit("%s returns only a loss; have its forward return a prediction too", source.name);
  }
  if (task.purpose == Purpose::kTraining) {
    ABSL_RETURN_IF_ERROR(LabelMaps(model.graph(), task.training, data.schema()).status());
    ABSL_RETURN_IF_ERROR(CheckCanLearn(source.name, model, task.training));
    ABSL_RETURN_IF_ERROR(CheckSyncBatchNorm(source, model, task.training));
  }
  const proto::LossSpec& loss = task.training.loss();
  const bool own = model.has_own_loss();
  if (!own) {
    ABSL_RETURN_IF_ERROR(CheckLabelsUnpadded(data.schema()));
  }
  ABSL_RETURN_IF_ERROR(MetricsFor(ScoringOf(loss, model.graph(), data.classes()), task.metrics,
                                  MonitoredBy(task.training.selection()))
                           .status());
  if (loss.target() == proto::LossSpec::CLASS) {
    ABSL_RETURN_IF_ERROR(CheckClassOrder(source, task, data));
    return own ? absl::OkStatus() : CheckClasses(source, model, task, data);
  }
  const int64_t target = ComparedSize(loss, data);
  // The driver could not see the labels, or the model was saved with the input as its target.
  if (task.data.measures_labels() && data.unused_label_size() == target) {
    return Misfit(
        "%s would be compared with its input, though the labels of %s fit too; pass --target "
        "numbers for the labels, or --target input",
        source.name, task.data.uri());
  }
  int64_t wanted = own ? 0 : CountOf(PredictionDims(model.graph()));
  for (const proto::Value& label : model.graph().labels()) wanted += CountOf(DimsOfSample(label));
  if (wanted == target || wanted == 0) return absl::OkStatus();
  return Misfit(
      "the loss of %s compares %d values, but each %s of %s has %d; change the model's "
      "output, or choose another --target",
      source.name, wanted, loss.target() == proto::LossSpec::INPUT ? "sample" : "label",
      task.data.uri(), target);
}

// A trained model has its outputs already, whatever classes the data at hand has.
int64_t OutputsInWeights(const ModelSource& source, const Shape& shape, int64_t otherwise) {
  const absl::StatusOr<Model> model = source.build(shape, 1);
  const absl::StatusOr<safetensors::File> file = safetensors::Parse(source.weights->contents);
  if (!model.ok() || !file.ok()) return otherwise;
  for (const proto::Call& call : std::views::reverse(model->function().calls())) {
    const Variable* weight = model->Find(ArgumentOf(call, "weight").variable());
    if (weight == nullptr) continue;
    const auto tensor = std::ranges::min_element(file->tensors, {}, [&](const auto& entry) {
      return entry.first.ends_with(weight->name) ? entry.first.size() : SIZE_MAX;
    });
    const bool found = tensor != file->tensors.end() && tensor->first.ends_with(weight->name) &&
                       !tensor->second.shape.empty();
    return found ? tensor->second.shape.front() : otherwise;
  }
  return otherwise;
}

absl::StatusOr<Model> ModelFor(const ModelSource& source, const Task& task,
                               const proto::DataInfo& data) {
  if (!source.build) return Model::Create(source.saved.graph());
  const Shape shape = ShapeOf(data.schema().inputs(0));
  int64_t outputs = ComparedSize(task.training.loss(), data);
  if (task.purpose != Purpose::kTraining && source.weights) {
    outputs = OutputsInWeights(source, shape, outputs);
  }
  return source.build(shape, static_cast<int>(std::clamp<int64_t>(outputs, 1, kMaxValueFloats)));
}

absl::StatusOr<Weights> OwnWeights(const ModelSource& source, const Model& model, uint64_t seed) {
  if (source.build) return InitialWeights(model, seed);
  absl::StatusOr<Weights> weights = ParseSafetensors(source.saved.weights(), model);
  if (weights.ok()) return weights;
  return storage::BadFile("the weights of " + source.name, weights.status().message());
}

std::string Listed(const std::vector<std::string>& modules) {
  return absl::StrJoin(modules, ", ",
                       [](std::string* out, const std::string& name) { *out += Quoted(name); });
}

// Takes the weights file but for its head.
absl::Status TakeBody(const ModelSource& source, uint64_t seed, BoundModel& bound) {
  ABSL_ASSIGN_OR_RETURN(const Weights own, OwnWeights(source, bound.model, seed));
  ABSL_ASSIGN_OR_RETURN(const NewHead head,
                        ReplaceHead(source.weights->contents, bound.model, own));
  ABSL_ASSIGN_OR_RETURN(bound.weights, ParseSafetensors(head.weights, bound.model));
  std::string& note = bound.notes.emplace_back(absl::StrCat(
      "new head ", Listed(head.fresh), "; all other layers are from ", source.weights->name));
  if (!head.dropped.empty()) absl::StrAppend(&note, ", less its ", Listed(head.dropped));
  return absl::OkStatus();
}

absl::Status TakeWeights(const ModelSource& source, const Task& task, BoundModel& bound) {
  const uint64_t seed = task.training.seed();
  if (!source.weights) {
    ABSL_ASSIGN_OR_RETURN(bound.weights, OwnWeights(source, bound.model, seed));
    return absl::OkStatus();
  }
  const ModelSource::WeightsFile& file = *source.weights;
  if (file.new_head) {
    const absl::Status taken = TakeBody(source, seed, bound);
    return taken.ok() ? taken : storage::BadFile(file.name, taken.message());
  }
  absl::StatusOr<Weights> weights = ParseSafetensors(file.contents, bound.model);
  if (weights.ok()) {
    bound.weights = *std::move(weights);
    return absl::OkStatus();
  }
  const bool only_head = task.purpose == Purpose::kTraining && TakeBody(source, seed, bound).ok();
  return storage::BadFile(
      file.name, absl::StrCat(weights.status().message(),
                              only_head ? ", or pass --new-head to start the head afresh" : ""));
}

// Freezes the model as the task says, and gives it its weights.
absl::StatusOr<BoundModel> Assemble(const ModelSource& source, const Task& task, Model model) {
  BoundModel bound = {.model = std::move(model)};
  if (task.purpose == Purpose::kTraining && !task.training.freeze().empty()) {
    bound.unfrozen = bound.model.graph();
    ABSL_ASSIGN_OR_RETURN(proto::Graph frozen, Freeze(*bound.unfrozen, task.training.freeze()));
    ABSL_ASSIGN_OR_RETURN(bound.model, Model::Create(std::move(frozen)));
  }
  ABSL_RETURN_IF_ERROR(TakeWeights(source, task, bound));
  return bound;
}

}  // namespace

absl::StatusOr<BoundModel> Bind(const ModelSource& source, const Task& task,
                                const proto::DataInfo& data) {
  ABSL_ASSIGN_OR_RETURN(Model model, ModelFor(source, task, data));
  ABSL_ASSIGN_OR_RETURN(BoundModel bound, Assemble(source, task, std::move(model)));
  ABSL_RETURN_IF_ERROR(CheckFit(source, bound.model, task, data));
  return bound;
}

absl::Status CheckBeforePods(const Launcher& launcher, const ModelSource& source,
                             const Task& task) {
  // Local executors start at once, and say more.
  if (!launcher.on_kubernetes()) return absl::OkStatus();
  const bool near = !task.data.uri().empty() && !storage::IsRemote(task.data.uri()) &&
                    !storage::IsRemote(task.data.test_uri()) &&
                    !storage::IsRemote(task.data.validation_uri());
  ABSL_ASSIGN_OR_RETURN(std::optional<proto::Field> input, GivenInput(task.data));
  if (source.build) {
    proto::DataSpec unlabelled = task.data;
    unlabelled.set_labels(proto::DataSpec::UNUSED);
    if (!input && near) {
      if (const auto found = GlanceAtData(unlabelled); found.ok())
        input = found->schema().inputs(0);
    }
    if (!input) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const Model model, source.build(ShapeOf(*input), 1));
    if (task.purpose != Purpose::kTraining || task.training.freeze().empty())
      return absl::OkStatus();
    return Freeze(model.graph(), task.training.freeze()).status();
  }
  ABSL_ASSIGN_OR_RETURN(Model own, Model::Create(source.saved.graph()));
  ABSL_ASSIGN_OR_RETURN(const BoundModel bound, Assemble(source, task, std::move(own)));
  const Model& model = bound.model;
  if (near) {
    const absl::StatusOr<proto::DataInfo> data = GlanceAtData(task.data);
    if (data.ok()) return CheckFit(source, model, task, *data);
  }
  return input ? CheckShape(source.name, model, 0, task, ShapeOf(*input)) : absl::OkStatus();
}

}  // namespace podring
