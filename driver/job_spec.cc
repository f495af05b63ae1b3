#include "driver/job_spec.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <utf8_validity.h>

#include <limits>
#include <string_view>

#include "data/dataset.h"
#include "models/zoo.h"

namespace podring {
namespace {

// Written so that NaN fails.
template <typename T>
absl::Status CheckRange(std::string_view flag, T value, T least, T most) {
  if (least <= value && value <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(flag, " must be from ", least, " to ", most, ", not ", value));
}

// Protobuf and JSON can carry no other text.
absl::Status CheckUtf8(std::string_view flag, std::string_view text) {
  if (utf8_range::IsStructurallyValid(text)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(flag, " is not valid UTF-8; use another name"));
}

absl::StatusOr<proto::OptimizerSpec> MakeOptimizerSpec(const FitOptions& options) {
  using Optimizer = FitOptions::Optimizer;
  proto::OptimizerSpec spec;
  if (options.optimizer == Optimizer::kSgd) {
    spec.set_kind(proto::OptimizerSpec::SGD);
    spec.set_learning_rate(options.learning_rate.value_or(0.01));
    spec.set_momentum(options.momentum.value_or(0.9));
    spec.set_weight_decay(options.weight_decay.value_or(0));
  } else {
    if (options.momentum.has_value()) {
      return absl::InvalidArgumentError(
          "--momentum applies only to sgd; leave it out or use --optimizer sgd");
    }
    const bool decoupled = options.optimizer == Optimizer::kAdamW;
    spec.set_kind(decoupled ? proto::OptimizerSpec::ADAMW : proto::OptimizerSpec::ADAM);
    spec.set_learning_rate(options.learning_rate.value_or(0.001));
    spec.set_weight_decay(options.weight_decay.value_or(decoupled ? 0.01 : 0));
  }
  constexpr double kMaxFloat = std::numeric_limits<float>::max();
  ABSL_RETURN_IF_ERROR(CheckRange("--lr", spec.learning_rate(), 0.0, kMaxFloat));
  ABSL_RETURN_IF_ERROR(CheckRange("--momentum", spec.momentum(), 0.0, 1.0));
  ABSL_RETURN_IF_ERROR(CheckRange("--weight-decay", spec.weight_decay(), 0.0, kMaxFloat));
  return spec;
}

absl::StatusOr<proto::TrainingSpec> MakeTrainingSpec(const FitOptions& options, int executors) {
  const int replicas = options.replicas.value_or(executors);
  ABSL_RETURN_IF_ERROR(CheckRange("--replicas", replicas, 1, kMaxReplicas));
  if (replicas < executors) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%d executors need a replica each, but --replicas is %d; raise --replicas or lower "
        "--num-executors",
        executors, replicas));
  }
  ABSL_RETURN_IF_ERROR(CheckRange("--epochs", options.epochs, 1, kMaxEpochs));
  ABSL_RETURN_IF_ERROR(CheckRange("--batch-size", options.batch_size, 1, kMaxBatchSize));
  if (options.max_steps.value_or(1) < 1) {
    return absl::InvalidArgumentError("--max-steps must be at least 1; leave it out for no limit");
  }

  proto::TrainingSpec spec;
  spec.set_replicas(replicas);
  spec.set_epochs(options.epochs);
  spec.set_max_steps(options.max_steps.value_or(0));
  spec.set_batch_size(options.batch_size);
  spec.set_shuffle(options.shuffle);
  spec.set_seed(options.seed);
  spec.set_engine(options.engine == FitOptions::Engine::kTorch ? proto::TrainingSpec::TORCH
                                                               : proto::TrainingSpec::AUTO);
  ABSL_ASSIGN_OR_RETURN(*spec.mutable_optimizer(), MakeOptimizerSpec(options));
  return spec;
}

}  // namespace

absl::StatusOr<proto::ClusterSpec> MakeClusterSpec(const ContextOptions& options) {
  const std::string& master = options.master;
  if (master != "local" && master != "k8s" && !master.starts_with("k8s://")) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--master '", master, "' is not supported; use local, k8s or k8s://https://HOST:PORT"));
  }
  ABSL_RETURN_IF_ERROR(CheckUtf8("--master", master));
  ABSL_RETURN_IF_ERROR(CheckUtf8("--name", options.name));
  ABSL_RETURN_IF_ERROR(CheckRange("--num-executors", options.num_executors, 1, kMaxExecutors));
  ABSL_RETURN_IF_ERROR(
      CheckRange("--executor-cores", options.executor_cores, 1, kMaxExecutorCores));
  if (options.executor_memory_bytes.value_or(1) < 1) {
    return absl::InvalidArgumentError(
        "--executor-memory must be above 0; leave it out for no limit");
  }

  proto::ClusterSpec spec;
  spec.set_master(options.master);
  spec.set_num_executors(options.num_executors);
  spec.set_executor_cores(options.executor_cores);
  spec.set_executor_memory_bytes(options.executor_memory_bytes.value_or(0));
  spec.set_transport(options.transport == ContextOptions::Transport::kGrpc
                         ? proto::ClusterSpec::GRPC
                         : proto::ClusterSpec::AUTO);
  return spec;
}

absl::StatusOr<proto::JobSpec> MakeJobSpec(const ContextOptions& context, const FitOptions& fit) {
  ABSL_RETURN_IF_ERROR(CheckUtf8("--init-weights", fit.init_weights));
  ABSL_RETURN_IF_ERROR(CheckZooName(fit.model));

  proto::JobSpec spec;
  spec.set_name(context.name);
  ABSL_ASSIGN_OR_RETURN(*spec.mutable_data(), MakeDataSpec("--data", fit.data, fit.reading));
  spec.set_model(fit.model);
  spec.set_init_weights(fit.init_weights);
  ABSL_ASSIGN_OR_RETURN(*spec.mutable_cluster(), MakeClusterSpec(context));
  ABSL_ASSIGN_OR_RETURN(*spec.mutable_training(), MakeTrainingSpec(fit, context.num_executors));
  return spec;
}

absl::StatusOr<proto::DataSpec> MakeDataSpec(std::string_view flag, const std::string& uri,
                                             const DataOptions& options) {
  if (uri.empty())
    return absl::InvalidArgumentError(
        absl::StrCat(flag, " is missing; give a dataset's file or folder"));
  ABSL_RETURN_IF_ERROR(CheckUtf8(flag, uri));
  ABSL_RETURN_IF_ERROR(CheckUtf8("--test-data", options.test_data));
  ABSL_RETURN_IF_ERROR(CheckUtf8("--label-column", options.label_column));

  proto::DataSpec spec;
  spec.set_uri(uri);
  spec.set_test_uri(options.test_data);
  spec.set_validation_split(options.validation_split);
  spec.set_label_column(options.label_column);
  spec.set_shape(options.shape);
  ABSL_RETURN_IF_ERROR(CheckDataSpec(spec));
  return spec;
}

}  // namespace podring
