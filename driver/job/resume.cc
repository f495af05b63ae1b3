#include "driver/job/resume.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <vector>

#include "common/shape.h"
#include "common/split_checksums.h"
#include "common/text/quoted.h"
#include "data/sampling/sampler.h"
#include "models/files/checkpoint.h"

namespace podring {
namespace {

struct Setting {
  std::string name;
  std::string value;
  bool shown = true;  // Or else the value means nothing to a reader.
};

std::string AsFlagValue(std::string_view enum_name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(enum_name), {{"_", "-"}});
}

// What follows does not depend on where training is to end.
proto::TrainingSpec WithoutLength(proto::TrainingSpec training) {
  training.clear_max_steps();
  const proto::ScheduleSpec::Kind kind = training.schedule().kind();
  if (kind == proto::ScheduleSpec::CONSTANT || kind == proto::ScheduleSpec::STEP) {
    training.clear_epochs();
  }
  return training;
}

// Causes come before their effects, as --seed before the initial weights.
std::vector<Setting> SettingsOf(const proto::JobIdentity& job) {
  using absl::StrCat;
  proto::TrainingSpec training = WithoutLength(job.training());
  // Weights may bring what `auto` came to when they were trained. It is `auto` all the same.
  if (training.normalization().kind() == proto::Normalization::AUTO) training.clear_normalization();
  const proto::OptimizerSpec& optimizer = training.optimizer();
  const proto::LossSpec& loss = training.loss();
  const auto yes_or_no = [](bool yes) { return yes ? "yes" : "no"; };
  const auto opaque = [](const char* name, const google::protobuf::MessageLite& message) {
    return Setting{.name = name, .value = message.SerializeAsString(), .shown = false};
  };
  std::string tensors;
  for (const auto& tensor : job.tensors()) tensors += tensor.SerializeAsString();
  return {
      {"the data's shape", job.data().shape()},
      {"the number of classes", StrCat(job.data().classes())},
      {"the number of validation samples", StrCat(job.data().validation_samples())},
      {"the number of training samples", StrCat(job.data().train_samples())},
      {"--model", tensors, false},
      {"--replicas", StrCat(training.replicas())},
      {"--executor-cores", StrCat(job.executor_cores())},
      {"--engine", AsFlagValue(proto::TrainingSpec::Engine_Name(training.engine()))},
      {"--precision", AsFlagValue(proto::TrainingSpec::Precision_Name(training.precision()))},
      {"--wire-precision",
       AsFlagValue(proto::TrainingSpec::Precision_Name(training.wire_precision()))},
      {"--batch-size", StrCat(training.batch_size())},
      {"--seed", StrCat(training.seed())},
      {"--no-shuffle", yes_or_no(!training.shuffle())},
      {"--optimizer", AsFlagValue(proto::OptimizerSpec::Kind_Name(optimizer.kind()))},
      {"--lr", StrCat(optimizer.learning_rate())},
      {"--momentum", StrCat(optimizer.momentum())},
      {"--weight-decay", StrCat(optimizer.weight_decay())},
      {"--nesterov", yes_or_no(optimizer.nesterov())},
      {"--betas or --alpha", StrCat(optimizer.beta1(), ",", optimizer.beta2())},
      {"--eps", StrCat(optimizer.epsilon())},
      opaque("--param-group, or the model's optimizer or scheduler,", optimizer),
      {"--clip-norm", StrCat(training.max_gradient_norm())},
      {"--schedule", AsFlagValue(proto::ScheduleSpec::Kind_Name(training.schedule().kind()))},
      {"--epochs, which the schedule spans,", StrCat(training.epochs())},
      {"--warmup-epochs", StrCat(training.schedule().warmup_epochs())},
      opaque("--step-epochs or --gamma", training.schedule()),
      {"--loss", AsFlagValue(proto::LossSpec::Kind_Name(loss.kind()))},
      {"--label-smoothing", StrCat(loss.label_smoothing())},
      opaque("--target or --class-weights", loss),
      opaque("--normalize", training.normalization()),
      {"--crop", StrCat(training.augmentation().crop_padding())},
      {"--flip", yes_or_no(training.augmentation().flip())},
      {"--erase", StrCat(training.augmentation().erase_probability())},
      opaque("--keep-best, --patience or --monitor", training.selection()),
      opaque("a setting of training", training),
  };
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
  for (proto::Variable& variable : *graph.mutable_variables()) {
    if (!variable.data().empty()) variable.set_data(absl::StrCat(Crc32cOf(variable.data())));
  }
  return graph;
}

std::optional<std::string> GraphDifference(const proto::JobIdentity& theirs,
                                           const proto::JobIdentity& ours) {
  if (theirs.graph_crc32c() == ours.graph_crc32c()) return std::nullopt;
  const auto& then = theirs.graph().nodes();
  const auto& now = ours.graph().nodes();
  const auto [old_node, node] = std::ranges::mismatch(
      then, now, {}, &proto::Node::SerializeAsString, &proto::Node::SerializeAsString);
  if (old_node == then.end() || node == now.end()) return "--model differs";
  return absl::StrCat("--model differs, first at ", Quoted(node->name()));
}

std::optional<std::string> Difference(const proto::CheckpointHeader& checkpoint,
                                      proto::JobIdentity ours) {
  const proto::JobIdentity& theirs = checkpoint.job();
  if (ours.training().replicas() == 0) {
    ours.mutable_training()->set_replicas(theirs.training().replicas());
  }
  const std::vector<Setting> there = SettingsOf(theirs);
  const std::vector<Setting> here = SettingsOf(ours);
  const auto [old, now] = std::ranges::mismatch(there, here, {}, &Setting::value, &Setting::value);
  if (old != there.end()) {
    return old->shown ? absl::StrCat(old->name, " was ", old->value, " and is now ", now->value)
                      : absl::StrCat(old->name, " differs");
  }
  if (auto difference = ContentDifference(theirs.data(), ours.data())) return difference;
  if (auto difference = GraphDifference(theirs, ours)) return difference;
  if (theirs.initial_weights_crc32c() != ours.initial_weights_crc32c()) {
    return "the initial weights differ";
  }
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
  job.mutable_data()->set_shape(absl::StrCat(Shape::FromProto(data.shape())));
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
  const proto::Graph& graph = model.model.graph();
  job.set_graph_crc32c(graph.has_traced_crc32c() ? graph.traced_crc32c()
                                                 : Crc32cOf(graph.SerializeAsString()));
  *job.mutable_graph() = WithChecksumsForData(model.model.graph());
  job.set_initial_weights_crc32c(Crc32cOf(model.StateBytes()));
  return job;
}

absl::StatusOr<std::optional<proto::CheckpointHeader>> ChooseCheckpoint(
    const proto::Checkpoints& found, const proto::JobIdentity& job, const std::string& dir) {
  std::vector<proto::CheckpointHeader> headers(found.headers().begin(), found.headers().end());
  if (headers.empty()) return std::nullopt;
  std::ranges::stable_sort(headers, std::greater(), [](const proto::CheckpointHeader& header) {
    return header.train_state().latest().steps();
  });
  for (const proto::CheckpointHeader& header : headers) {
    if (!Difference(header, job)) return header;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "the checkpoints in ", dir, " are of another job: ", *Difference(headers.front(), job),
      "; undo that to resume"));
}

}  // namespace podring
