#include "executor/training/compiled_model.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>

#include "common/text/quoted.h"
#include "executor/engine/optim/update_rules.h"
#include "models/graph/parameter_groups.h"

namespace podring {
namespace {

using proto::LossSpec;

// The driver refuses what it can foresee. These checks keep the engine within its arrays whatever
// it is sent.
absl::Status CheckLoss(const Model& model, const LossSpec& loss, int classes) {
  if (model.has_own_loss() != (loss.kind() == LossSpec::MODEL)) {
    return absl::InvalidArgumentError(model.has_own_loss()
                                          ? "the model has a loss of its own; leave out --loss"
                                          : "the model has no loss of its own; change --loss");
  }
  if (PlanTotals(model).size > kMaxTotals) {
    return absl::InvalidArgumentError("the model's loss is malformed; import the model again");
  }
  if (model.has_own_loss()) return absl::OkStatus();

  const int64_t outputs = CountOf(PredictionDims(model.graph()));
  const bool categorical = loss.kind() == LossSpec::CROSS_ENTROPY || loss.kind() == LossSpec::NLL;
  if (loss.target() != LossSpec::CLASS) {
    if (!categorical) return absl::OkStatus();
    return absl::InvalidArgumentError(
        "cross-entropy and nll compare with classes; use --target class or another --loss");
  }
  if (const int64_t known = outputs == 1 && !categorical ? 2 : outputs; known < classes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the model is for %d classes, but the data has %d; use data of the kind "
                        "that the model was made for",
                        known, classes));
  }
  if (!loss.class_weights().empty() && loss.class_weights_size() != outputs) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--class-weights has %d weights, but the model has %d classes; give one for each",
        loss.class_weights_size(), outputs));
  }
  return absl::OkStatus();
}

// It leaves the rows that a step does not touch as they are, which a dense gradient does not tell.
absl::Status CheckSparseAdam(const Model& model, const proto::TrainingSpec& training) {
  for (int i = 0; i < model.num_calls(); ++i) {
    if (!BaseName(model.call(i)).starts_with("embedding")) continue;
    const Variable* table = model.Find(ArgumentOf(model.call(i), "weight").variable());
    if (table == nullptr || !table->trained() || table->range.begin >= DenseEnd(model, training) ||
        KindFor(training.optimizer(), model.declaration(*table)) !=
            proto::OptimizerSpec::SPARSE_ADAM) {
      continue;
    }
    return absl::InvalidArgumentError(absl::StrCat(
        "SparseAdam needs the gradient of ", Quoted(table->name),
        " as rows, which only plain lookups give, and not under --engine torch; use Adam"));
  }
  return absl::OkStatus();
}

void ReadSample(const Tensor& tensor, int sample, std::span<float> into) {
  const float* values = tensor.values() + tensor.layout.Offset(tensor.shape, sample);
  for (int64_t i = 0; i < std::ssize(into); ++i) into[i] = values[i * tensor.layout.lanes];
}

}  // namespace

absl::StatusOr<std::unique_ptr<CompiledModel>> CompiledModel::Create(Workspace& workspace,
                                                                     Model::Purpose purpose,
                                                                     int capacity, int tiles) {
  const proto::TrainingSpec& training = workspace.training();
  const bool predicts = purpose == Model::Purpose::kPrediction;
  ABSL_ASSIGN_OR_RETURN(Model model, Model::Create(workspace.model().graph(), purpose));
  const auto is_read = [&](const proto::Value& label) { return model.readers(label.id()) > 0; };
  if (predicts && (!model.predicts() || std::ranges::any_of(model.graph().labels(), is_read))) {
    return absl::InvalidArgumentError(
        "the model gives only its loss, or needs the label; return a prediction that does not");
  }
  if (!predicts) {
    ABSL_RETURN_IF_ERROR(CheckLoss(model, training.loss(), workspace.data().classes));
  }

  if (model.training()) {
    ABSL_RETURN_IF_ERROR(CheckSparseAdam(model, training));
  }

  std::unique_ptr<CompiledModel> compiled(new CompiledModel(workspace, std::move(model)));
  const PlanOptions options = {.engine = training.engine(),
                               .precision = compiled->model_.training()
                                                ? training.precision()
                                                : proto::TrainingSpec::FLOAT32,
                               .isa = workspace.resources().isa,
                               .capacity = capacity,
                               .replicas = training.replicas(),
                               .tiles = tiles,
                               .dense_end = DenseEnd(workspace.model(), training)};
  ABSL_ASSIGN_OR_RETURN(compiled->plan_, Plan::Create(compiled->model_, options, workspace.arena(),
                                                      workspace.resources().workers));
  for (int input = 0; input < compiled->model_.graph().inputs_size(); ++input) {
    const Tensor& tensor = compiled->plan_->given()[input];
    compiled->feeders_.push_back({workspace.InputBatcher(input, tensor.type.dtype), tensor.data});
  }
  if (!predicts) {
    ABSL_RETURN_IF_ERROR(compiled->FeedLabels(capacity));
  }
  return compiled;
}

absl::Status CompiledModel::FeedLabels(int capacity) {
  const LoadedData& data = workspace_.data();
  const LossSpec& loss = workspace_.training().loss();
  const Tensor& output = plan_->outputs().front();
  loss_.emplace(loss, output, workspace_.resources().isa);
  const auto feed = [&](int label, const TensorType& wanted, void* into) {
    const bool of_input = loss.target() == LossSpec::INPUT;
    const size_t field = of_input ? 0 : data.schema.inputs_size() + label;
    const int64_t given = field < data.types.size() ? data.types[field].size() : 0;
    if (given != wanted.size()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("the loss needs a target of size %d, but each %s is of size %d; change "
                          "the model or --target",
                          wanted.size(), of_input ? "input" : "label", given));
    }
    feeders_.push_back({of_input ? workspace_.InputBatcher(0, wanted.dtype)
                                 : workspace_.LabelBatcher(label, wanted),
                        into});
    return absl::OkStatus();
  };

  const std::span<const Tensor> labels = plan_->given().subspan(model_.graph().inputs_size());
  for (int label = 0; label < std::ssize(labels); ++label) {
    ABSL_RETURN_IF_ERROR(feed(label, labels[label].type, labels[label].data));
  }
  if (loss.target() == LossSpec::CLASS) {
    classes_ = workspace_.arena().Allocate<int32_t>(capacity);
    return feed(0, {.dtype = DType::kInt32}, classes_.data());
  }
  if (model_.has_own_loss()) return absl::OkStatus();
  const Tensor& input = plan_->given().front();
  if (loss.target() == LossSpec::INPUT && input.type.dtype == DType::kFloat32 &&
      input.type.size() == output.type.size()) {
    numbers_ = input.values();
    return absl::OkStatus();
  }
  float* numbers = workspace_.arena().Allocate(capacity * output.type.size()).data();
  numbers_ = numbers;
  return feed(0, output.type, numbers);
}

void CompiledModel::Gather(std::span<const Sample> samples, std::optional<RandomKey> augmentation,
                           Pass& pass) {
  for (Feeder& feeder : feeders_) feeder.batcher.Gather(samples, augmentation, feeder.into);
  pass.state = workspace_.state().data();
  pass.tables = workspace_.tables();
  pass.locate = &locator_;
  samples_ = samples;
  pass.samples = static_cast<int>(samples.size());
  stopwatch_.Lap(Stopwatch::Phase::kBatch);
}

absl::Status CompiledModel::Forward(std::span<const Sample> samples, Pass& pass) {
  Gather(samples, std::nullopt, pass);
  return plan_->Forward(pass, stopwatch_);
}

absl::Status CompiledModel::Measure(std::span<const Sample> samples,
                                    std::optional<RandomKey> augmentation, Pass pass,
                                    std::span<double> part) {
  pass.measured = part;
  pass.only_totals = !totals_plan_.reads_buffers;
  Gather(samples, augmentation, pass);
  return plan_->Forward(pass, stopwatch_);
}

absl::StatusOr<MetricSums> CompiledModel::ComputeLoss(const Pass& pass) {
  const size_t numbers =
      numbers_ != nullptr ? pass.samples * plan_->outputs().front().type.size() : 0;
  absl::StatusOr<MetricSums> sums =
      loss_->Run(pass, {.classes = classes_, .numbers = {numbers_, numbers}});
  stopwatch_.Lap(Stopwatch::Phase::kLoss);
  return sums;
}

std::string CompiledModel::Locate(int input, std::optional<int64_t> position, int sample) const {
  const proto::Field& field = workspace_.data().schema.inputs(input);
  const int64_t columns = field.columns_size();
  std::string place = "the input " + Quoted(field.name());
  if (columns == 1 || (position && columns == CountOf(field.dims()))) {
    place = "column " + Quoted(field.columns(columns == 1 ? 0 : static_cast<int>(*position)));
  } else if (position && CountOf(field.dims()) > 1) {
    place = absl::StrCat("value ", *position + 1, " of ", place);
  }
  return absl::StrCat(samples_[sample].batch->origin, ": row ", samples_[sample].index + 1, ", ",
                      place, ",");
}

// With a loss of its own, the prediction comes after that.
void CompiledModel::ReadPrediction(int sample, std::span<float> into) const {
  ReadSample(plan_->outputs()[model_.has_own_loss() ? 1 : 0], sample, into);
}

void CompiledModel::ReadTargets(int sample, std::span<float> into) const {
  if (!classes_.empty()) {
    into[0] = static_cast<float>(classes_[sample]);
  } else if (numbers_ != nullptr) {
    std::copy_n(numbers_ + sample * into.size(), into.size(), into.begin());
  } else {
    const Tensor& label = plan_->given()[model_.graph().inputs_size()];
    CastValues(label.type.dtype,
               static_cast<const std::byte*>(label.data) + sample * label.type.bytes(),
               std::ssize(into), DType::kFloat32, into.data());
  }
}

void CompiledModel::AppendOutputs(int sample, std::vector<float>& to) const {
  for (const Tensor& output : plan_->outputs()) {
    to.resize(to.size() + output.shape.size());
    ReadSample(output, sample, std::span(to).last(output.shape.size()));
  }
}

}  // namespace podring
