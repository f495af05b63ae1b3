#include "executor/training/scorer.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "data/sampling/sampler.h"
#include "models/graph/calls.h"
#include "models/graph/pass_size.h"

namespace podring {
namespace {

// As a batch norm without running statistics does.
bool NormalizesByTheBatch(const proto::Call& call) {
  return BaseName(call).ends_with("batch_norm") && ArgumentOf(call, "training").flag();
}

}  // namespace

int EvaluationCapacity(const Workspace& workspace, Model::Purpose purpose, int slices) {
  const proto::Graph& graph = workspace.model().graph();
  const int batch = workspace.training().batch_size();
  const bool own_loss = purpose == Model::Purpose::kScoring && graph.has_scoring();
  if (own_loss && graph.loss_scope() == proto::Graph::EACH_SLICE) return batch;
  const auto& prediction = graph.prediction().calls();
  const auto& scoring = graph.scoring().calls();
  if (std::ranges::any_of(prediction, &proto::Call::mixes_samples) ||
      std::ranges::any_of(scoring, NormalizesByTheBatch)) {
    return batch;
  }
  const bool size_shows = std::ranges::any_of(prediction, &proto::Call::random) ||
                          std::ranges::any_of(scoring, &proto::Call::random) ||
                          (own_loss && graph.loss_scope() == proto::Graph::UNEXAMINED);
  return static_cast<int>(std::min<int64_t>(CeilDiv(batch, size_shows ? 1 : std::max(slices, 1)),
                                            SamplesInPass(graph)));
}

Range ShareOfBatches(Range run, int capacity, int64_t part, int64_t parts) {
  // Range::Part would put all the longer shares first, and so on the same executor.
  const auto start = [&](int64_t index) {
    return std::min(run.begin + CeilDiv(run.size(), capacity) * index / parts * capacity, run.end);
  };
  return {.begin = start(part), .end = start(part + 1)};
}

absl::Status ForEachBatch(const Workspace& workspace, const Split& split, Range run, int capacity,
                          absl::FunctionRef<absl::Status(std::span<const Sample>, Pass&)> visit) {
  constexpr int64_t kBytesAtOnce = 8 << 20;
  const LoadedData& data = workspace.data();
  const int64_t sample_bytes = data.bytes_with_labels() + kStreamedSampleOverhead;
  const int64_t at_once = capacity * CeilDiv(kBytesAtOnce, capacity * sample_bytes);
  std::vector<int64_t> indices;
  Fetched fetched;
  for (int64_t first = run.begin; first < run.end; first += at_once) {
    indices.resize(std::min(at_once, run.end - first));
    std::iota(indices.begin(), indices.end(), first);
    ABSL_RETURN_IF_ERROR(split.Fetch(indices, fetched));
    const std::span<const Sample> samples = fetched.samples;
    for (int64_t i = 0; i < std::ssize(samples); i += capacity) {
      // For a model that draws in evaluation too, as a variational autoencoder does.
      Pass pass = {.whole_batch = split.size(),
                   .dropout = RandomKey(0, RandomUse::kDropout).Child(first + i)};
      ABSL_RETURN_IF_ERROR(
          visit(samples.subspan(i, std::min<int64_t>(capacity, std::ssize(samples) - i)), pass));
    }
  }
  return absl::OkStatus();
}

Scorer::Scorer(const Workspace& workspace, int capacity, std::unique_ptr<CompiledModel> scoring)
    : workspace_(&workspace),
      capacity_(capacity),
      scoring_(std::move(scoring)),
      totals_(scoring_->totals_plan()) {}

absl::StatusOr<Scorer> Scorer::Create(Workspace& workspace, int slices,
                                      std::span<const int> metrics,
                                      std::optional<MetricKind> monitored) {
  const int capacity = EvaluationCapacity(workspace, Model::Purpose::kScoring, slices);
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<CompiledModel> scoring,
                        CompiledModel::Create(workspace, Model::Purpose::kScoring, capacity));
  Scorer scorer(workspace, capacity, std::move(scoring));
  scorer.kind_ =
      ScoringOf(workspace.training().loss(), workspace.model().graph(), workspace.data().classes);
  scorer.kind_ = ByLabelColumn(scorer.kind_, workspace.data().schema);
  ABSL_ASSIGN_OR_RETURN(scorer.metrics_, MetricsFor(scorer.kind_, metrics, monitored));
  return scorer;
}

// Each executor measures the totals by itself, since there is no group outside training.
absl::Status Scorer::Prepare(const Split& split, GoOn go_on) {
  return totals_.Measure(ProcessGroup(), [&](int /*replica*/, std::span<double> part) {
    const auto measure = [&](std::span<const Sample> samples, Pass& pass) -> absl::Status {
      ABSL_RETURN_IF_ERROR(go_on());
      pass.totals = totals_.values();
      return scoring_->Measure(samples, std::nullopt, pass, part);
    };
    return ForEachBatch(*workspace_, split, {.end = split.size()}, capacity_, measure);
  });
}

absl::StatusOr<proto::Tally> Scorer::Run(const Split& split, Range shares, int64_t parts,
                                         GoOn go_on) {
  Tallier tallier(kind_, metrics_);
  std::vector<float> prediction(kind_.width * kind_.positions);
  std::vector<float> targets(kind_.targets());
  MetricSums total;
  const auto add = [&](std::span<const Sample> samples, Pass& pass) -> absl::Status {
    ABSL_RETURN_IF_ERROR(go_on());
    pass.totals = totals_.values();
    ABSL_RETURN_IF_ERROR(scoring_->Forward(samples, pass));
    ABSL_ASSIGN_OR_RETURN(const MetricSums sums, scoring_->ComputeLoss(pass));
    total += sums;
    for (int i = 0; kind_.task != Scoring::Task::kNone && i < pass.samples; ++i) {
      scoring_->ReadPrediction(i, prediction);
      scoring_->ReadTargets(i, targets);
      tallier.Add(prediction, targets);
    }
    return absl::OkStatus();
  };
  for (int64_t share = shares.begin; share < shares.end; ++share) {
    const Range run = ShareOfBatches({.end = split.size()}, capacity_, share, parts);
    ABSL_RETURN_IF_ERROR(ForEachBatch(*workspace_, split, run, capacity_, add));
    tallier.EndShare(std::exchange(total, {}));
  }
  return std::move(tallier).Finish();
}

}  // namespace podring
