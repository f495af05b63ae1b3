#include "executor/evaluate.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace podring {

absl::StatusOr<proto::Evaluated> Evaluate(const proto::Evaluate& command, const Dataset& dataset,
                                          const Resources& resources, Range hosted) {
  // No larger than in training, which is known to fit, nor than gains any speed.
  constexpr int64_t kMostSamples = 64;
  const proto::TrainingSpec& training = command.training();
  const int64_t capacity =
      std::min(CeilDiv(training.batch_size(), training.replicas()), kMostSamples);
  ABSL_ASSIGN_OR_RETURN(
      const std::unique_ptr<Runner> runner,
      Runner::Create(command.graph(), training, static_cast<int>(capacity), dataset, resources));
  ABSL_RETURN_IF_ERROR(runner->Load(command.state()));

  proto::Evaluated evaluated;
  std::vector<int64_t> samples;
  for (int64_t replica = hosted.begin; replica < hosted.end; ++replica) {
    proto::Evaluated::Replica& total = *evaluated.add_replicas();
    const Range slice = Range{.end = dataset.test.size()}.Part(replica, training.replicas());
    for (int64_t first = slice.begin; first < slice.end; first += capacity) {
      samples.resize(std::min(capacity, slice.end - first));
      std::iota(samples.begin(), samples.end(), first);
      Pass pass;
      const Score score = runner->Forward(dataset.test, samples, pass);
      total.set_samples(total.samples() + pass.samples());
      total.set_correct(total.correct() + score.correct);
      total.set_loss_sum(total.loss_sum() + score.loss_sum);
    }
  }
  return evaluated;
}

}  // namespace podring
