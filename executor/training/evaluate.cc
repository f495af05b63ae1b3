#include "executor/training/evaluate.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "executor/training/mask_painter.h"
#include "executor/training/scorer.h"

namespace podring {
namespace {

bool FitsSplit(const proto::Predict& command, int64_t size) {
  const auto for_each_or_none = [&](int count) { return count == 0 || count == command.samples(); };
  const auto exists = [&](int64_t index) { return Range{.end = size}.contains(index); };
  return command.first() >= 0 && command.samples() >= 0 &&
         (!command.indices().empty() || command.first() + command.samples() <= size) &&
         std::ranges::all_of(command.indices(), exists) &&
         for_each_or_none(command.indices_size()) && for_each_or_none(command.photo_sizes_size());
}

}  // namespace

absl::StatusOr<proto::Tally> Evaluate(const proto::Evaluate& command, const absl::Cord& weights,
                                      const LoadedData& data, const Resources& resources,
                                      Range hosted) {
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Workspace> workspace,
                        Workspace::Create(command.graph(), command.training(), data, resources));
  ABSL_ASSIGN_OR_RETURN(Scorer scorer,
                        Scorer::Create(*workspace, command.slices(), command.metrics()));
  ABSL_RETURN_IF_ERROR(workspace->Load(weights));
  ABSL_RETURN_IF_ERROR(scorer.Prepare(*data.test));

  // The driver adds up the same shares for any number of replicas, so it even rounds alike.
  constexpr int64_t kShares = 1024;
  const auto first_share = [&](int64_t replica) {
    return kShares * replica / command.training().replicas();
  };
  return scorer.Run(*data.test,
                    {.begin = first_share(hosted.begin), .end = first_share(hosted.end)}, kShares);
}

absl::StatusOr<proto::Predicted> Predict(const proto::Predict& command, const absl::Cord& weights,
                                         const LoadedData& data, const Resources& resources,
                                         Range hosted) {
  const Range run = {.begin = command.first(), .end = command.first() + command.samples()};
  if (!FitsSplit(command, data.test->size())) {
    return absl::InternalError("the driver asked for samples that the data does not have");
  }
  const proto::TrainingSpec& training = command.model().training();
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Workspace> workspace,
                        Workspace::Create(command.model().graph(), training, data, resources));
  const int capacity =
      EvaluationCapacity(*workspace, Model::Purpose::kPrediction, command.model().slices());
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<CompiledModel> compiled,
                        CompiledModel::Create(*workspace, Model::Purpose::kPrediction, capacity));
  ABSL_RETURN_IF_ERROR(workspace->Load(weights));

  std::optional<MaskPainter> painter;
  if (!command.photo_sizes().empty())
    painter.emplace(command.model().graph(), training.loss(), data.schema);

  proto::Predicted predicted;
  std::vector<float> values;
  int64_t next = 0;  // In the run.
  const auto append = [&](std::span<const Sample> samples, Pass& pass) -> absl::Status {
    ABSL_RETURN_IF_ERROR(compiled->Forward(samples, pass));
    for (int i = 0; i < pass.samples; ++i, ++next) {
      compiled->AppendOutputs(i, values);
      if (!painter) continue;
      const proto::Shape& photo = command.photo_sizes(static_cast<int>(next));
      ABSL_ASSIGN_OR_RETURN(
          *predicted.add_masks(),
          painter->Paint(values, {.height = photo.height(), .width = photo.width()}));
      values.clear();
    }
    return absl::OkStatus();
  };
  for (int64_t replica = hosted.begin; replica < hosted.end; ++replica) {
    const Range share = ShareOfBatches(run, capacity, replica, training.replicas());
    next = share.begin - run.begin;
    if (command.indices().empty()) {
      ABSL_RETURN_IF_ERROR(ForEachBatch(*workspace, *data.test, share, capacity, append));
    }
    while (next < share.end - run.begin) {
      const int64_t index = command.indices(static_cast<int>(next));
      ABSL_RETURN_IF_ERROR(
          ForEachBatch(*workspace, *data.test, {.begin = index, .end = index + 1}, 1, append));
    }
  }
  predicted.set_values(values.data(), values.size() * sizeof(float));
  return predicted;
}

}  // namespace podring
