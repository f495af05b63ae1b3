#include "executor/validator.h"

#include <absl/status/status_macros.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace podring {
namespace {

// One replica's totals. The ring only copies them, so they can travel as floats without rounding.
struct Tally {
  int64_t samples;
  int64_t correct;
  double loss_sum;
  double weight;
};
constexpr int64_t kTallyFloats = sizeof(Tally) / sizeof(float);

std::vector<std::span<float>> AllocateTallies(Placement placement, Arena& arena) {
  std::vector<std::span<float>> tallies(placement.hosted().size());
  for (std::span<float>& all : tallies) all = arena.Allocate(placement.replicas * kTallyFloats);
  return tallies;
}

std::vector<Segment> TallySegments(int replicas) {
  std::vector<Segment> segments(replicas);
  for (int replica = 0; replica < replicas; ++replica) {
    segments[replica] = {.range = Range{.end = replicas * kTallyFloats}.Part(replica, replicas),
                         .source = replica};
  }
  return segments;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Validator>> Validator::Create(Workspace& workspace,
                                                             Placement placement, Link* link) {
  ABSL_ASSIGN_OR_RETURN(Scorer scorer, Scorer::Create(workspace));
  const proto::Selection& selection = workspace.training().selection();
  if ((selection.keep_best() || selection.patience() > 0) &&
      selection.monitor() == proto::Selection::ACCURACY && !scorer.classifies()) {
    return absl::InvalidArgumentError(
        "the model predicts no classes, so it has no accuracy to follow; pass --monitor loss");
  }
  return std::unique_ptr<Validator>(new Validator(workspace, std::move(scorer), placement, link));
}

Validator::Validator(Workspace& workspace, Scorer scorer, Placement placement, Link* link)
    : workspace_(workspace),
      scorer_(std::move(scorer)),
      placement_(placement),
      tallies_(AllocateTallies(placement, workspace.arena())),
      all_gather_(placement, tallies_, TallySegments(placement.replicas), link) {
  if (workspace.training().selection().keep_best()) {
    best_state_ = workspace.arena().Allocate(workspace.model().parameters().end);
  }
}

absl::StatusOr<proto::Totals> Validator::Run(int64_t steps) {
  ABSL_ASSIGN_OR_RETURN(proto::Totals total, ScoreAcrossRing());
  const double score = workspace_.training().selection().monitor() == proto::Selection::LOSS
                           ? -total.loss_sum() / total.weight()
                           : static_cast<double>(total.correct());
  ++runs_since_best_;
  if (score > best_score_) {
    best_score_ = score;
    best_steps_ = steps;
    runs_since_best_ = 0;
    std::ranges::copy(workspace_.state().first(best_state_.size()), best_state_.begin());
  }
  return total;
}

absl::StatusOr<proto::Totals> Validator::ScoreAcrossRing() {
  const Range hosted = placement_.hosted();
  for (int64_t replica = hosted.begin; replica < hosted.end; ++replica) {
    ABSL_ASSIGN_OR_RETURN(const proto::Totals own,
                          scorer_.Run(*workspace_.data().validation, replica, nullptr));
    const Tally tally = {.samples = own.samples(),
                         .correct = own.correct(),
                         .loss_sum = own.loss_sum(),
                         .weight = own.weight()};
    std::memcpy(&tallies_[replica - hosted.begin][replica * kTallyFloats], &tally, sizeof(tally));
  }
  ABSL_RETURN_IF_ERROR(all_gather_.Finish());

  proto::Totals total;
  for (int replica = 0; replica < placement_.replicas; ++replica) {
    Tally tally{};
    std::memcpy(&tally, &tallies_.front()[replica * kTallyFloats], sizeof(tally));
    total.set_samples(total.samples() + tally.samples);
    total.set_correct(total.correct() + tally.correct);
    total.set_loss_sum(total.loss_sum() + tally.loss_sum);
    total.set_weight(total.weight() + tally.weight);
  }
  return total;
}

bool Validator::out_of_patience() const {
  const int patience = workspace_.training().selection().patience();
  return patience > 0 && runs_since_best_ >= patience;
}

std::optional<int64_t> Validator::RestoreBest() {
  if (best_state_.empty() || !best_steps_) return std::nullopt;
  std::ranges::copy(best_state_, workspace_.state().begin());
  return best_steps_;
}

}  // namespace podring
