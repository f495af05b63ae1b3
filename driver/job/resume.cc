#include "driver/job/resume.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <set>
#include <vector>

#include "common/shape.h"
#include "common/split_checksums.h"
#include "common/text/quoted.h"
#include "data/arrangement.h"
#include "data/photos/view.h"
#include "data/sampling/sampler.h"
#include "data/schema.h"
#include "driver/job/optimizer_spec.h"
#include "driver/job/settings.h"
#include "models/files/checkpoint.h"

namespace podring {
namespace {

// What follows does not depend on where training is to end.
proto::TrainingSpec WithoutLength(proto::TrainingSpec training) {
  training.clear_max_steps();
  if (!SpansJob(training.schedule())) training.clear_epochs();
  return training;
}

// Causes come before their effects, as --seed before the initial weights.
std::vector<SettingValue> SettingsOf(const proto::JobIdentity& job) {
  using absl::StrCat;
  proto::TrainingSpec training = WithoutLength(job.training());
  // Weights may bring what `auto` came to when they were trained. It is `auto` all the same.
  if (training.normalization().kind() == proto::Normalization::AUTO) training.clear_normalization();
  if (training.has_normalization()) training.mutable_normalization()->clear_otherwise();
  std::set<std::string> tensors;
  for (const auto& tensor : job.tensors())
    tensors.insert(StrCat(tensor.name(), " ", tensor.size()));
  std::vector<SettingValue> settings = {
      {"the resizing",
       job.schema().has_resizing() ? ResizingText(job.schema().resizing()) : "none"},
      {"the data's shape", job.data().shape()},
      {"the number of classes", StrCat(job.data().classes())},
      {"the number of validation samples", StrCat(job.data().validation_samples())},
      {"the number of training samples", StrCat(job.data().train_samples())},
      {"--model", absl::StrJoin(tensors, "\n"), false},
      {"--executor-cores", StrCat(job.executor_cores())}};
  std::ranges::move(SettingValues(training), std::back_inserter(settings));
  settings.push_back({"a setting of training", training.SerializeAsString(), false});
  return settings;
}

std::optional<std::string> ContentDifference(const proto::JobIdentity::Data& theirs,
                                             const proto::JobIdentity::Data& ours) {
  if (const auto part = DifferingPart(theirs.train_checksums(), ours.train_checksums())) {
    return absl::StrCat("the data's ", *part, " differ");
  }
  if (const auto part = DifferingPart(theirs.validation_checksums(), ours.validation_checksums())) {
    return absl::StrCat("the validation data's ", *part, " differ");
  }
  // This one also covers the test split, which decides no weight, so it is the last resort.
  if (!theirs.has_train_checksums() && theirs.has_crc32c() && ours.has_crc32c() &&
      theirs.crc32c() != ours.crc32c()) {
    return "the data's values differ";
  }
  return std::nullopt;
}

proto::Graph WithChecksumsForData(proto::Graph graph) {
  graph.clear_prediction();
  graph.clear_scoring();
  for (proto::Variable& variable : *graph.mutable_variables()) {
    if (!variable.data().empty()) variable.set_data(absl::StrCat(Crc32cOf(variable.data())));
  }
  return graph;
}

std::optional<std::string> GraphDifference(const proto::JobIdentity& theirs,
                                           const proto::JobIdentity& ours) {
  if (!theirs.has_graph()) return std::nullopt;
  // What the importer has learnt of a call may differ between releases.
  const auto essence = [](const proto::Call& call) {
    std::string text = call.op();
    for (const proto::Argument& argument : call.arguments()) text += argument.SerializeAsString();
    return text;
  };
  const auto& then = theirs.graph().training().calls();
  const auto& now = ours.graph().training().calls();
  const auto [old_call, call] = std::ranges::mismatch(then, now, {}, essence, essence);
  if (old_call != then.end() && call != now.end()) {
    return absl::StrCat("--model differs, first at ",
                        Quoted(call->module().empty() ? BaseName(*call) : call->module()));
  }
  const auto text = &proto::Variable::SerializeAsString;
  if (then.size() != now.size() ||
      !std::ranges::equal(theirs.graph().variables(), ours.graph().variables(), {}, text, text)) {
    return "--model differs";
  }
  return std::nullopt;
}

bool HasSameInitialWeights(const proto::JobIdentity& theirs, const proto::JobIdentity& ours,
                           const BoundModel& model) {
  if (theirs.initial_weights_crc32c() == ours.initial_weights_crc32c()) return true;
  // Another release may have laid them out otherwise.
  const auto text = &proto::JobIdentity::Tensor::SerializeAsString;
  if (std::ranges::equal(theirs.tensors(), ours.tensors(), {}, text, text)) return false;
  std::vector<float> moved(model.model.state_size());
  const std::span<float> state = moved;
  return CopyTensors(ours, model.weights.state, theirs, state) &&
         Crc32cOf(FloatArrays(&state, 1)) == theirs.initial_weights_crc32c();
}

// Release 0.1.0 took a table of a square number of columns for an image, which changed only what
// `standard` measured.
bool IsSquareTable(const proto::JobIdentity& theirs, const proto::JobIdentity& ours) {
  const auto dims = ParseDims(theirs.data().shape());
  return !theirs.has_graph() && dims.ok() &&
         theirs.training().normalization().kind() != proto::Normalization::STANDARD &&
         ours.data().shape() == absl::StrCat(CountOf(*dims), "x1x1");
}

std::optional<std::string> Difference(const proto::CheckpointHeader& checkpoint,
                                      proto::JobIdentity ours, const BoundModel& model) {
  const proto::JobIdentity& theirs = checkpoint.job();
  if (ours.training().replicas() == 0) {
    ours.mutable_training()->set_replicas(theirs.training().replicas());
  }
  if (IsSquareTable(theirs, ours)) ours.mutable_data()->set_shape(theirs.data().shape());
  const std::vector<SettingValue> there = SettingsOf(theirs);
  const std::vector<SettingValue> here = SettingsOf(ours);
  const auto [old, now] =
      std::ranges::mismatch(there, here, {}, &SettingValue::value, &SettingValue::value);
  if (old != there.end()) {
    return old->shown ? absl::StrCat(old->name, " was ", old->value, " and is now ", now->value)
                      : absl::StrCat(old->name, " differs");
  }
  if (auto difference = ContentDifference(theirs.data(), ours.data())) return difference;
  if (auto difference = GraphDifference(theirs, ours)) return difference;
  if (!HasSameInitialWeights(theirs, ours, model)) return "the initial weights differ";
  const int64_t steps = checkpoint.train_state().latest().steps();
  const int64_t end = EpochPlan(ours.training(), ours.data().train_samples()).steps();
  if (steps <= end) return std::nullopt;
  return absl::StrFormat("it has reached step %d, and --epochs and --max-steps now end at step %d",
                         steps, end);
}

}  // namespace

proto::JobIdentity IdentityOf(const proto::JobSpec& spec, const BoundModel& model,
                              const proto::DataInfo& data) {
  proto::JobIdentity job;
  *job.mutable_training() = spec.training();
  *job.mutable_schema() = data.schema();
  job.mutable_schema()->clear_encodings();  // They follow from the data, whose checksums are here.
  for (const proto::Field& input : data.schema().inputs()) {
    absl::StrAppend(job.mutable_data()->mutable_shape(), job.data().shape().empty() ? "" : ", ",
                    ShapeOf(input));
  }
  job.mutable_data()->set_classes(data.classes());
  job.mutable_data()->set_train_samples(data.train_samples());
  job.mutable_data()->set_validation_samples(data.validation_samples());
  if (data.has_crc32c()) job.mutable_data()->set_crc32c(data.crc32c());
  *job.mutable_data()->mutable_train_checksums() = data.train_checksums();
  *job.mutable_data()->mutable_validation_checksums() = data.validation_checksums();
  for (const Variable& variable : model.model.variables()) {
    if (!variable.in_state) continue;
    proto::JobIdentity::Tensor& tensor = *job.add_tensors();
    tensor.set_name(variable.name);
    tensor.set_offset(variable.range.begin);
    tensor.set_size(variable.range.size());
  }
  job.set_executor_cores(spec.cluster().executor_cores());
  job.set_podring_version(PODRING_VERSION);
  *job.mutable_graph() = WithChecksumsForData(model.model.graph());
  job.set_initial_weights_crc32c(Crc32cOf(model.weights.state));
  return job;
}

absl::StatusOr<std::optional<proto::CheckpointHeader>> ChooseCheckpoint(
    const proto::Checkpoints& found, const proto::JobIdentity& job, const BoundModel& model,
    const std::string& dir) {
  std::vector<proto::CheckpointHeader> headers(found.headers().begin(), found.headers().end());
  if (headers.empty()) return std::nullopt;
  std::ranges::stable_sort(headers, std::greater(), [](const proto::CheckpointHeader& header) {
    return header.train_state().latest().steps();
  });
  for (const proto::CheckpointHeader& header : headers) {
    if (!Difference(header, job, model)) return header;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "the checkpoints in ", dir, " are of another job: ", *Difference(headers.front(), job, model),
      "; undo that to resume"));
}

}  // namespace podring
