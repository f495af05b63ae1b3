// Turns options into specs: defaults filled in, everything checked. INVALID_ARGUMENT names the
// flag.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <vector>

#include "driver/coordination/cluster.h"
#include "driver/job/model_source.h"
#include "podring/podring.h"
#include "proto/job.pb.h"

namespace podring {

inline constexpr int kUsualBatchSize = 32;

// Far beyond any useful job. They turn a slip of the finger into a message, not a stalled machine.
inline constexpr int kMaxReplicas = 1024;
inline constexpr int kMaxEpochs = 1'000'000;
inline constexpr int kMaxBatchSize = 1 << 20;

// All that does not depend on the model. Its data may have no URI.
absl::StatusOr<proto::JobSpec> MakeJobSpec(const ContextOptions& context, const FitOptions& fit);

// The rest, from the model's recipe and the flags. Returns notes for the log.
absl::StatusOr<std::vector<std::string>> CompleteJobSpec(const FitOptions& fit,
                                                         const ModelSource& source,
                                                         proto::JobSpec& spec);

// The flag's, or else the model's. `training` has its loss.
absl::Status SetNormalization(const std::optional<NormalizationOptions>& options,
                              const ModelSource& source, proto::TrainingSpec& training);

// Sets and checks how batches are cut up and run.
absl::Status SetBatching(int batch_size, int replicas, int executors, proto::TrainingSpec& spec);

proto::Metric::Kind MetricSpec(Metric metric);
proto::TrainingSpec::Engine EngineSpec(FitOptions::Engine engine);

// `flag` is the one that gave `uri`.
absl::StatusOr<proto::DataSpec> MakeDataSpec(
    std::string_view flag, const std::string& uri, const DataOptions& options,
    proto::DataSpec::Labels labels = proto::DataSpec::CLASSES);

}  // namespace podring
