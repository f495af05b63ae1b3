#include "executor/scorer.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "data/sampler.h"
#include "models/program.h"

namespace podring {

int EvaluationCapacity(const proto::TrainingSpec& training) {
  // No larger than in training, which is known to fit, nor than gains any speed.
  constexpr int64_t kMostSamples = 64;
  return static_cast<int>(
      std::min(CeilDiv(training.batch_size(), training.replicas()), kMostSamples));
}

absl::Status ForEachBatch(const Workspace& workspace, const Split& split, Range run,
                          absl::FunctionRef<absl::Status(std::span<const Sample>, Pass&)> visit) {
  constexpr int64_t kBytesAtOnce = 8 << 20;
  const LoadedData& data = workspace.data();
  const int64_t capacity = EvaluationCapacity(workspace.training());
  const int64_t sample_bytes = data.bytes_with_target() + kStreamedSampleOverhead;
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
      Pass pass = {.dropout = RandomKey(0, RandomUse::kDropout).Child(first + i)};
      ABSL_RETURN_IF_ERROR(
          visit(samples.subspan(i, std::min(capacity, std::ssize(samples) - i)), pass));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Scorer> Scorer::Create(Workspace& workspace) {
  const Model& model = workspace.model();
  const int capacity = EvaluationCapacity(workspace.training());
  Scorer scorer(workspace);
  ABSL_ASSIGN_OR_RETURN(scorer.scoring_,
                        Runner::Create(workspace, Model::Purpose::kScoring, capacity));
  scorer.classifies_ = workspace.training().loss().target() == proto::LossSpec::CLASS;
  if (scorer.classifies_ && model.has_own_loss()) {
    // What a single output means under a loss of the model's own is not known.
    scorer.classifies_ = model.predicts() &&
                         CountOf(model.prediction_dims()) >= std::max(workspace.data().classes, 2);
    if (!scorer.classifies_) return scorer;
    ABSL_ASSIGN_OR_RETURN(scorer.predicting_,
                          Runner::Create(workspace, Model::Purpose::kPrediction, capacity));
  }
  return scorer;
}

absl::StatusOr<proto::Totals> Scorer::Run(const Split& split, int64_t replica, Confusion* confusion,
                                          absl::FunctionRef<absl::Status()> go_on) {
  proto::Totals total;
  const auto add = [&](std::span<const Sample> samples, Pass& pass) -> absl::Status {
    ABSL_RETURN_IF_ERROR(go_on());
    ABSL_RETURN_IF_ERROR(scoring_->Forward(samples, pass));
    ABSL_ASSIGN_OR_RETURN(const Score score, scoring_->Judge(pass));
    total.set_samples(total.samples() + pass.samples());
    total.set_loss_sum(total.loss_sum() + score.loss_sum);
    total.set_weight(total.weight() + score.weight);
    if (!classifies_) return absl::OkStatus();

    if (predicting_ != nullptr) {
      ABSL_RETURN_IF_ERROR(predicting_->Forward(samples, pass));
    }
    const Runner& classifier = predicting_ != nullptr ? *predicting_ : *scoring_;
    for (int i = 0; i < pass.samples(); ++i) {
      const int32_t predicted = classifier.ClassOf(i);
      if (predicted == samples[i].label) total.set_correct(total.correct() + 1);
      if (confusion != nullptr) ++(*confusion)[{samples[i].label, predicted}];
    }
    return absl::OkStatus();
  };
  const Range slice = Range{.end = split.size()}.Part(replica, workspace_->training().replicas());
  ABSL_RETURN_IF_ERROR(ForEachBatch(*workspace_, split, slice, add));
  return total;
}

}  // namespace podring
