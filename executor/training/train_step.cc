#include "executor/training/train_step.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "executor/collective/chunk_arithmetic.h"
#include "executor/training/tiling.h"

namespace podring {
namespace {

// Places in a contribution. The figures take a whole line, so that the update stays aligned.
constexpr int64_t kLossOffset = 0;
constexpr int64_t kWeightOffset = 1;
constexpr int64_t kSamplesOffset = 2;
constexpr int64_t kCorrectOffset = 3;
constexpr int64_t kSignalOffset = 4;
constexpr int64_t kUpdateOffset = kStateAlignment;

// The child of a replica's random keys that is neither a sample's nor a call's.
constexpr uint64_t kTileKeys = uint64_t{1} << 40;

}  // namespace

absl::StatusOr<std::unique_ptr<TrainStep>> TrainStep::Create(
    Workspace& workspace, const Optimizer::EarlierSteps& earlier_steps) {
  const proto::TrainingSpec& training = workspace.training();
  const EpochPlan epoch_plan(training, workspace.data().train->size());
  const auto capacity = static_cast<int>(epoch_plan.Batch(0).Part(0, training.replicas()).size());
  const int tile = TileOf(workspace.model(), training, capacity);
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<CompiledModel> compiled,
                        CompiledModel::Create(workspace, Model::Purpose::kTraining, tile,
                                              static_cast<int>(CeilDiv(capacity, tile))));
  if (compiled->plan().rows().shape().most_floats * training.replicas() >=
      int64_t{1} << RowIndex::kOffsetBits) {
    return absl::InvalidArgumentError(
        "a step would touch more than 8 GiB of embeddings; lower --batch-size");
  }
  return std::unique_ptr<TrainStep>(new TrainStep(workspace, epoch_plan, std::move(compiled), tile,
                                                  tile < capacity, earlier_steps));
}

TrainStep::TrainStep(Workspace& workspace, const EpochPlan& epoch_plan,
                     std::unique_ptr<CompiledModel> compiled, int tile, bool tiled,
                     const Optimizer::EarlierSteps& earlier_steps)
    : workspace_(workspace),
      epoch_plan_(epoch_plan),
      compiled_(std::move(compiled)),
      totals_(compiled_->totals_plan()),
      earlier_steps_(workspace.training().origin().steps()),
      dropout_(workspace.training().seed(), RandomUse::kDropout),
      augmentation_(workspace.training().seed(), RandomUse::kAugmentation),
      contribution_floats_(kUpdateOffset + DenseEnd(workspace.model(), workspace.training())),
      tile_(tile),
      tile_update_(workspace.arena().Allocate(tiled ? contribution_floats_ - kUpdateOffset : 0)),
      optimizer_(workspace.training(), workspace.model(), epoch_plan.steps_per_epoch(),
                 workspace.resources().isa, workspace.state().data(), workspace.arena(),
                 workspace.resources().workers, earlier_steps) {
  if (const RowListShape& rows = compiled_->plan().rows().shape(); !rows.tables.empty()) {
    row_sum_.emplace(rows, workspace.training().replicas(), workspace.arena());
  }
  for (const std::span<float> moment : optimizer_.moments())
    updated_arrays_.push_back(moment.data());
  updated_arrays_.push_back(workspace.state().data());
  workspace.set_tables(optimizer_.tables().tables());
}

TrainStep::Placement::Placement(TrainStep& step, ProcessGroup group)
    : group(std::move(group)),
      hosted(this->group.placement.hosted()),
      contributions(step.AllocateContributions(hosted.size(), arena)),
      all_reduce(this->group, contributions, step.Exchanged(),
                 {.rows = step.row_sum_ ? &*step.row_sum_ : nullptr}),
      feed(step.workspace_.data(), step.workspace_.training(), hosted,
           step.workspace_.spare_bytes() - arena.allocated_bytes() - all_reduce.scratch_bytes()) {}

int64_t TrainStep::bytes_per_replica() const {
  return contribution_floats_ * SizeOf(DType::kFloat32);
}

// Under the usual placements, a tree's partial sums take up to twice the gradient's size.
int64_t TrainStep::bytes_for_exchange() const {
  const int replicas = workspace_.training().replicas();
  const std::vector<Segment> segments = Exchanged();
  const bool by_tree = replicas > 1 && ChooseOrder(segments, replicas) == SumOrder::kTree;
  return by_tree ? 2 * bytes_per_replica() : 0;
}

std::vector<std::span<float>> TrainStep::AllocateContributions(int64_t count, Arena& arena) const {
  std::vector<std::span<float>> contributions(count);
  for (std::span<float>& contribution : contributions)
    contribution = arena.Allocate(contribution_floats_);
  return contributions;
}

// The figures and the buffers are never rounded.
std::vector<Segment> TrainStep::Exchanged() const {
  const bool bf16 = workspace_.training().wire_precision() == proto::TrainingSpec::BF16;
  std::vector<Segment> segments = {{.range = {.begin = kLossOffset, .end = kSignalOffset + 1}}};
  for (const Segment& written : compiled_->plan().written()) {
    const Range range = written.range;
    segments.push_back(
        {.range = {.begin = range.begin + kUpdateOffset, .end = range.end + kUpdateOffset},
         .source = written.source,
         .bf16 = bf16 && range.begin >= workspace_.model().parameters().begin});
  }
  return segments;
}

void TrainStep::Place(const ProcessGroup& group) { placement_.emplace(*this, group); }

absl::StatusOr<Trainer::Outcome> TrainStep::Step(int64_t step, int signal) {
  Trainer::Outcome outcome;
  last_lap_ = Clock::now();
  ABSL_RETURN_IF_ERROR(placement_->feed.Seek(step));
  ABSL_RETURN_IF_ERROR(MeasureTotals(step, outcome));
  const Range hosted = placement_->hosted;
  for (auto replica = static_cast<int>(hosted.begin); replica < hosted.end; ++replica) {
    ABSL_RETURN_IF_ERROR(placement_->group.CheckIntact());
    ABSL_RETURN_IF_ERROR(RunReplica(step, replica, replica == hosted.begin ? signal : 0, outcome));
  }
  outcome.pass_seconds = outcome.data_seconds + outcome.compute_seconds;
  ABSL_RETURN_IF_ERROR(placement_->all_reduce.Finish());
  compiled_->stopwatch().Lap(Stopwatch::Phase::kExchange);
  outcome.ring_seconds += Lap();

  const std::span<const float> sum = placement_->contributions.front();
  // The replicas divided by the number of samples, as none could know the whole batch's weight.
  const float weight = sum[kWeightOffset];
  const float scale = weight > 0 ? static_cast<float>(epoch_plan_.Batch(step).size()) / weight : 0;
  outcome.loss_sum = sum[kLossOffset] * scale;
  outcome.samples = static_cast<int64_t>(sum[kSamplesOffset]);
  outcome.correct = static_cast<int64_t>(sum[kCorrectOffset]);
  outcome.signal = static_cast<int>(sum[kSignalOffset]);
  // Every executor has the same sum, so all stop at the same step.
  if (!std::isfinite(outcome.loss_sum)) {
    return absl::AbortedError(absl::StrFormat("the loss became %s at step %d; try a lower --lr",
                                              std::isnan(outcome.loss_sum) ? "NaN" : "infinite",
                                              step + 1));
  }
  Commit(step, scale);
  compiled_->stopwatch().Lap(Stopwatch::Phase::kUpdate);
  outcome.compute_seconds += Lap();
  return outcome;
}

double TrainStep::Lap() {
  const Clock::time_point before = std::exchange(last_lap_, Clock::now());
  return std::chrono::duration<double>(last_lap_ - before).count();
}

Pass TrainStep::PassOf(int64_t step, int replica) {
  const int64_t batch = epoch_plan_.Batch(step).size();
  return {.update =
              placement_->contributions[replica - placement_->hosted.begin].data() + kUpdateOffset,
          .rows = row_sum_ ? row_sum_->Room({replica, replica + 1}).data() : nullptr,
          .replica = replica,
          .loss_scale = 1 / static_cast<float>(batch),
          .whole_batch = batch,
          .totals = totals_.values(),
          .dropout = dropout_.Child(earlier_steps_ + step).Child(replica)};
}

RandomKey TrainStep::AugmentationOf(int64_t step, int replica) const {
  return augmentation_.Child(earlier_steps_ + step).Child(replica);
}

// A measuring pass has the same draws as the real one, so it sees the same masks.
absl::Status TrainStep::MeasureTotals(int64_t step, Trainer::Outcome& outcome) {
  // A lone replica's sums are the totals.
  if (compiled_->totals_plan().size == 0 || workspace_.training().replicas() == 1) {
    return absl::OkStatus();
  }
  outcome.data_seconds += Lap();
  const auto measure = [&](int replica, std::span<double> part) {
    const std::span<const Sample> samples = placement_->feed.Slice(replica);
    if (samples.empty()) return absl::OkStatus();
    outcome.ring_seconds += Lap();
    absl::Status status =
        compiled_->Measure(samples, AugmentationOf(step, replica), PassOf(step, replica), part);
    outcome.compute_seconds += Lap();
    return status;
  };
  ABSL_RETURN_IF_ERROR(totals_.Measure(placement_->group, measure));
  compiled_->stopwatch().Lap(Stopwatch::Phase::kExchange);
  outcome.ring_seconds += Lap();
  return absl::OkStatus();
}

absl::Status TrainStep::RunReplica(int64_t step, int replica, int signal,
                                   Trainer::Outcome& outcome) {
  const std::span<float> contribution =
      placement_->contributions[replica - placement_->hosted.begin];
  const std::span<const Sample> samples = placement_->feed.Slice(replica);
  Pass pass = PassOf(step, replica);
  if (samples.empty()) {
    std::fill_n(contribution.begin(), contribution_floats_, 0.0F);
    if (row_sum_) *pass.rows = 0;
  }
  contribution[kSamplesOffset] = static_cast<float>(samples.size());
  contribution[kSignalOffset] = static_cast<float>(signal);
  if (samples.empty()) return absl::OkStatus();

  ++outcome.passes;
  for (const int64_t figure : {kLossOffset, kWeightOffset, kCorrectOffset})
    contribution[figure] = 0;
  // A chunk can leave only when every hosted replica has all of it.
  const bool offers = replica == placement_->hosted.end - 1 && std::ssize(samples) <= tile_;
  const auto offer = [&](int64_t complete) {
    // What is left at the end goes with the rows, in one message.
    if (!offers || (kUpdateOffset + complete == contribution_floats_ && row_sum_)) return;
    outcome.compute_seconds += Lap();
    placement_->all_reduce.Offer(kUpdateOffset + complete);
    outcome.ring_seconds += Lap();
  };
  for (int64_t first = 0; first < std::ssize(samples); first += tile_) {
    Pass own = pass;
    RandomKey augmentation = AugmentationOf(step, replica);
    if (first > 0) {
      own.update = tile_update_.data();
      own.adds_rows = true;
      own.dropout = pass.dropout.Child(kTileKeys).Child(first);
      augmentation = augmentation.Child(kTileKeys).Child(first);
    }
    ABSL_RETURN_IF_ERROR(
        RunTile(samples.subspan(first, std::min<int64_t>(tile_, std::ssize(samples) - first)),
                augmentation, own, contribution, outcome, offer));
    if (first > 0) AddFloats(pass.update, own.update, std::ssize(tile_update_), pass.update);
  }
  outcome.compute_seconds += Lap();
  return absl::OkStatus();
}

absl::Status TrainStep::RunTile(std::span<const Sample> samples, RandomKey augmentation, Pass pass,
                                std::span<float> contribution, Trainer::Outcome& outcome,
                                absl::FunctionRef<void(int64_t)> completed) {
  if (pass.adds_rows) outcome.compute_seconds += Lap();
  compiled_->Gather(samples, augmentation, pass);
  outcome.data_seconds += Lap();
  ABSL_RETURN_IF_ERROR(compiled_->plan().Forward(pass, compiled_->stopwatch()));
  ABSL_ASSIGN_OR_RETURN(const MetricSums score, compiled_->ComputeLoss(pass));
  contribution[kLossOffset] += static_cast<float>(score.loss_sum);
  contribution[kWeightOffset] += static_cast<float>(score.weight);
  contribution[kCorrectOffset] += static_cast<float>(score.correct);
  return compiled_->plan().Backward(pass, compiled_->stopwatch(), completed);
}

void TrainStep::Commit(int64_t step, float gradient_scale) {
  float* state = workspace_.state().data();
  const float* update = placement_->contributions.front().data() + kUpdateOffset;
  std::copy_n(update, compiled_->model().buffers().end, state);
  if (optimizer_.clips()) {
    // A factored gradient is multiplied out twice, so that it never needs an array of its own.
    const auto measure = [&](Range range, const float* gradient) {
      optimizer_.Measure(range, gradient);
    };
    compiled_->plan().Gradients(update, {.take = measure});
  }
  optimizer_.BeginStep(
      step, gradient_scale,
      row_sum_ ? SummedRows{row_sum_->lists(), row_sum_->offsets()} : SummedRows{});
  const auto optimize = [&](Range range, const float* gradient) {
    optimizer_.Update(range, gradient);
  };
  compiled_->plan().Gradients(update, {.take = optimize, .touches = updated_arrays_});
}

}  // namespace podring
