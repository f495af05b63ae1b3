#include "executor/training/evaluate.h"

#include <absl/status/status_macros.h>

#include <vector>

#include "executor/training/scorer.h"

namespace podring {

absl::StatusOr<proto::Tally> Evaluate(const proto::Evaluate& command, const LoadedData& data,
                                      const Resources& resources, Range hosted) {
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Workspace> workspace,
                        Workspace::Create(command.graph(), command.training(), data, resources));
  ABSL_ASSIGN_OR_RETURN(Scorer scorer,
                        Scorer::Create(*workspace, command.slices(), command.metrics()));
  ABSL_RETURN_IF_ERROR(workspace->Load(command.state()));
  ABSL_RETURN_IF_ERROR(scorer.Prepare(*data.test));

  // The driver adds up the same shares for any number of replicas, so it even rounds alike.
  constexpr int64_t kShares = 1024;
  const auto first_share = [&](int64_t replica) {
    return kShares * replica / command.training().replicas();
  };
  return scorer.Run(*data.test,
                    {.begin = first_share(hosted.begin), .end = first_share(hosted.end)}, kShares);
}

absl::StatusOr<proto::Predicted> Predict(const proto::Predict& command, const LoadedData& data,
                                         const Resources& resources, Range hosted) {
  const Range run = {.begin = command.first(), .end = command.first() + command.samples()};
  if (run.begin < 0 || run.size() < 0 || run.end > data.test->size()) {
    return absl::InternalError("the driver asked for samples that the data does not have");
  }
  const proto::TrainingSpec& training = command.model().training();
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Workspace> workspace,
                        Workspace::Create(command.model().graph(), training, data, resources));
  const int capacity =
      EvaluationCapacity(*workspace, Model::Purpose::kPrediction, command.model().slices());
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<CompiledModel> compiled,
                        CompiledModel::Create(*workspace, Model::Purpose::kPrediction, capacity));
  ABSL_RETURN_IF_ERROR(workspace->Load(command.model().state()));

  std::vector<float> values;

  const auto append = [&](std::span<const Sample> samples, Pass& pass) -> absl::Status {
    ABSL_RETURN_IF_ERROR(compiled->Forward(samples, pass));
    for (int i = 0; i < pass.samples; ++i) compiled->AppendOutputs(i, values);
    return absl::OkStatus();
  };
  for (int64_t replica = hosted.begin; replica < hosted.end; ++replica) {
    const Range share = ShareOfBatches(run, capacity, replica, training.replicas());
    ABSL_RETURN_IF_ERROR(ForEachBatch(*workspace, *data.test, share, capacity, append));
  }
  proto::Predicted predicted;
  predicted.set_values(values.data(), values.size() * sizeof(float));
  return predicted;
}

}  // namespace podring
