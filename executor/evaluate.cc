#include "executor/evaluate.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "data/sampler.h"

namespace podring {
namespace {

void AddScores(Runner& runner, std::span<const Sample> samples, int64_t capacity,
               proto::Totals& total) {
  for (int64_t first = 0; first < std::ssize(samples); first += capacity) {
    Pass pass;
    const Score score = runner.Forward(
        samples.subspan(first, std::min(capacity, std::ssize(samples) - first)), pass);
    total.set_samples(total.samples() + pass.samples());
    total.set_correct(total.correct() + score.correct);
    total.set_loss_sum(total.loss_sum() + score.loss_sum);
  }
}

}  // namespace

absl::StatusOr<proto::Evaluated> Evaluate(const proto::Evaluate& command, const LoadedData& data,
                                          const Resources& resources, Range hosted) {
  // No larger than in training, which is known to fit, nor than gains any speed.
  constexpr int64_t kMostSamples = 64;
  const proto::TrainingSpec& training = command.training();
  const int64_t capacity =
      std::min(CeilDiv(training.batch_size(), training.replicas()), kMostSamples);
  ABSL_ASSIGN_OR_RETURN(
      const std::unique_ptr<Runner> runner,
      Runner::Create(command.graph(), training, static_cast<int>(capacity), data, resources));
  ABSL_RETURN_IF_ERROR(runner->Load(command.state()));

  constexpr int64_t kBytesAtOnce = 8 << 20;
  const int64_t at_once =
      capacity * CeilDiv(kBytesAtOnce, capacity * (data.sample_bytes() + kStreamedSampleOverhead));
  proto::Evaluated evaluated;
  std::vector<int64_t> indices;
  Fetched fetched;
  for (int64_t replica = hosted.begin; replica < hosted.end; ++replica) {
    proto::Totals& total = *evaluated.add_replicas();
    const Range slice = Range{.end = data.test->size()}.Part(replica, training.replicas());
    for (int64_t first = slice.begin; first < slice.end; first += at_once) {
      indices.resize(std::min(at_once, slice.end - first));
      std::iota(indices.begin(), indices.end(), first);
      ABSL_RETURN_IF_ERROR(data.test->Fetch(indices, fetched));
      AddScores(*runner, fetched.samples, capacity, total);
    }
  }
  return evaluated;
}

}  // namespace podring
