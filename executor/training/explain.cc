#include "executor/training/explain.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "data/transforms/label_maps.h"
#include "executor/training/train_step.h"

namespace podring {
namespace {

constexpr int kWarmUpSteps = 2;
constexpr int kFewestTimedSteps = 3;
constexpr int kMostTimedSteps = 200;
constexpr absl::Duration kTimeToSpend = absl::Seconds(1);

// The fields of the model's inputs and labels, without any data.
LoadedData FieldsFor(const proto::Graph& graph, const proto::LossSpec& loss) {
  LoadedData data = {.classes = 1};
  for (const proto::Value& input : graph.inputs()) {
    const TensorType& type = data.types.emplace_back(DType::kFloat32, DimsOfSample(input));
    data.schema.add_inputs()->mutable_dims()->Assign(type.dims.begin(), type.dims.end());
  }
  if (loss.target() == proto::LossSpec::CLASS) data.types.push_back({.dtype = DType::kInt32});
  for (std::vector<int64_t>& dims : LabelDims(graph, loss))
    data.types.push_back({.dims = std::move(dims)});
  return data;
}

// One batch from [0, 1), which every loss takes as a target and an embedding as its first row.
void FillWithNoise(LoadedData& data, int64_t samples) {
  const auto draw = [key = RandomKey(0, RandomUse::kAugmentation), i = uint64_t{0}]() mutable {
    return key.Child(i++).Unit();
  };
  std::vector<Batch> runs = {{.size = samples}};
  for (const TensorType& type : data.types) {
    Values& values = runs[0].fields.emplace_back(type.dtype);
    auto* first = values.Add<float>(samples * type.size());
    if (type.dtype == DType::kFloat32) std::generate_n(first, samples * type.size(), draw);
  }
  data.train = HeldSplit(std::move(runs));
}

// The same work, but the weights stay put, so that they cannot diverge on noise.
proto::TrainingSpec WithoutLearning(proto::TrainingSpec training) {
  training.set_epochs(kWarmUpSteps + kMostTimedSteps);
  training.set_max_steps(0);
  // The noise has the model's shape, which need not be that of the data these are for.
  training.clear_normalization();
  training.clear_input_normalizations();
  training.clear_augmentation();
  training.mutable_optimizer()->set_learning_rate(0);
  for (proto::ParameterGroup& group : *training.mutable_optimizer()->mutable_groups()) {
    group.mutable_settings()->clear_learning_rate();
  }
  return training;
}

using StepPart = std::pair<Stopwatch::Phase, int>;  // With the plan's step.

// Of one replica. The TrainStep hosts them all, since their number decides some kernels.
absl::StatusOr<std::map<StepPart, double>> MedianSeconds(TrainStep& train_step, int replicas) {
  Stopwatch& stopwatch = train_step.compiled().stopwatch();
  std::map<StepPart, std::vector<double>> timings;
  const absl::Time deadline = absl::Now() + kTimeToSpend;
  for (int step = 0; step < train_step.epoch_plan().steps(); ++step) {
    if (step >= kWarmUpSteps + kFewestTimedSteps && absl::Now() > deadline) break;
    stopwatch.Start();
    // Noise can make the loss NaN, as when it is all padding.
    absl::Status status = train_step.Step(step).status();
    if (!status.ok() && !absl::IsAborted(status)) return status;
    if (step < kWarmUpSteps) continue;
    std::map<StepPart, double> sums;
    for (const auto& lap : stopwatch.laps()) sums[{lap.phase, lap.step}] += lap.seconds;
    for (const auto& [part, seconds] : sums) timings[part].push_back(seconds);
  }
  std::map<StepPart, double> medians;
  for (auto& [part, seconds] : timings) {
    std::ranges::sort(seconds);
    medians[part] =
        seconds[seconds.size() / 2] / (part.first == Stopwatch::Phase::kUpdate ? 1 : replicas);
  }
  return medians;
}

// As the flags spell it.
std::string FlagValue(std::string_view enum_name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(enum_name), {{"_", "-"}});
}

}  // namespace

absl::StatusOr<proto::Explained> Explain(const proto::Explain& command,
                                         const Resources& resources) {
  ABSL_ASSIGN_OR_RETURN(const Model model, Model::Create(command.fit().graph()));
  const proto::TrainingSpec training = WithoutLearning(command.fit().training());
  LoadedData noise = FieldsFor(model.graph(), training.loss());
  if (training.batch_size() * noise.bytes_with_labels() > resources.memory_bytes) {
    return absl::InvalidArgumentError(
        "one batch does not fit in the executor's memory; lower --batch-size");
  }
  FillWithNoise(noise, training.batch_size());
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Workspace> workspace,
                        Workspace::Create(model.graph(), training, noise, resources));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<TrainStep> train_step, TrainStep::Create(*workspace));
  ABSL_RETURN_IF_ERROR(workspace->Load(
      command.fit().state(), train_step->bytes_for_exchange() + train_step->bytes_per_replica()));
  train_step->Place({.placement = {.replicas = training.replicas()}});
  ABSL_ASSIGN_OR_RETURN(auto seconds, MedianSeconds(*train_step, training.replicas()));

  using enum Stopwatch::Phase;
  proto::Explained explained;
  const auto add = [&](std::string_view layers, std::string_view kernel, std::string_view output,
                       double forward, double backward) {
    proto::Explained::Stage& stage = *explained.add_stages();
    stage.set_layers(layers);
    stage.set_kernel(kernel);
    stage.set_output(output);
    stage.set_forward_seconds(forward);
    stage.set_backward_seconds(backward);
  };
  add("(batch)", "gather", DimsText(noise.types.front().dims), seconds[{kBatch, -1}], 0);
  const std::span<const Plan::Step> steps = train_step->compiled().plan().steps();
  for (int i = 0; i < std::ssize(steps); ++i) {
    add(steps[i].layers, steps[i].stage->kernel(), steps[i].output, seconds[{kForward, i}],
        seconds[{kBackward, i}]);
  }
  add("(loss)", FlagValue(proto::LossSpec::Kind_Name(training.loss().kind())), "",
      seconds[{kLoss, -1}], 0);
  add("(optimizer)", FlagValue(proto::OptimizerSpec::Kind_Name(training.optimizer().kind())), "", 0,
      seconds[{kExchange, -1}] + seconds[{kUpdate, -1}]);
  return explained;
}

}  // namespace podring
