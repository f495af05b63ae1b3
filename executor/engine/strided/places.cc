#include "executor/engine/strided/places.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "executor/engine/lifetimes.h"

namespace podring::strided {
namespace {

// What a tile's values may take of the second-level cache, beside their gradients and the weights.
constexpr int64_t kTileFloats = 32 * 1024;

int64_t Aligned(int64_t floats) { return RoundUp(floats, kStateAlignment); }

// From the first task that touches something to the last.
struct Reach {
  int first_stage = -1;
  int last_stage = -1;
  int first_task = 0;  // Within a body.
  int last_task = 0;
  bool in_prelude = false;

  void Add(int stage, std::optional<int> task) {
    if (first_stage < 0) *this = {.first_stage = stage, .first_task = task.value_or(0)};
    last_stage = stage;
    last_task = task.value_or(0);
    in_prelude = in_prelude || !task;
  }
  bool exists() const { return first_stage >= 0; }
};

struct Facts {
  Reach values;
  Reach gradient;
  bool has_gradient = false;
  bool needed = false;    // Whether backward reads its values,
  bool derivable = true;  // and whether cheap ops give those from what is kept.
  Place values_place;
  Place gradient_place;
};

// Places whose offsets are settled together, by their lifetimes.
class Pool {
 public:
  void Add(Place& place, Lifetime lifetime) {
    lifetime.size = Aligned(lifetime.size);
    places_.push_back(&place);
    lifetimes_.push_back(lifetime);
  }
  // Returns the floats that they take.
  int64_t Settle() const {
    const Packing packing = PackByLifetime(lifetimes_);
    for (size_t i = 0; i < places_.size(); ++i) places_[i]->offset = packing.offsets[i];
    return packing.size;
  }

 private:
  std::vector<Place*> places_;
  std::vector<Lifetime> lifetimes_;
};

class Placer {
 public:
  Placer(const Program& program, std::span<StagePlan> stages, const Machine& machine)
      : buffers_(program.buffers),
        stages_(stages),
        machine_(machine),
        context_(machine.context),
        facts_(buffers_.size()),
        tiles_(stages.size()) {}

  void Run() {
    for (int stage = 0; stage < std::ssize(stages_); ++stage) {
      for (const Task& task : stages_[stage].prelude) Note(task, stage, std::nullopt);
      for (int i = 0; const Task& task : stages_[stage].body) Note(task, stage, i++);
      stages_[stage].tile = TileOf(stages_[stage]);
    }
    for (StagePlan& stage : stages_) ChooseRecomputed(stage);
    for (int buffer = 0; buffer < std::ssize(buffers_); ++buffer) {
      PlaceValues(buffer);
      PlaceGradient(buffer);
    }
    const int64_t handed_on = batches_.Settle();
    for (size_t i = 0; i < stages_.size(); ++i) Bind(stages_[i], handed_on, tiles_[i].Settle());
  }

 private:
  void Note(const Task& task, int stage, std::optional<int> index) {
    for (int i = 0; const Operand& operand : task.op->operands) {
      const bool needed = task.has_backward && task.op->NeedsValues(i);
      ++i;
      if (!operand.view.present()) continue;
      Facts& facts = facts_[operand.view.buffer];
      if (operand.role != Operand::kGradientOnly) facts.values.Add(stage, index);
      if (operand.written() || operand.has_gradient) facts.gradient.Add(stage, index);
      facts.has_gradient = facts.has_gradient || operand.has_gradient;
      facts.needed = facts.needed || needed;
    }
  }

  int64_t TileOf(const StagePlan& stage) const {
    std::set<int> touched;
    int64_t floats = 1;
    int64_t least = 1;
    for (const Task& task : stage.body) {
      least = std::max(least, task.op->least_samples());
      for (const Operand& operand : task.op->operands) {
        const int buffer = operand.view.buffer;
        if (buffer >= 0 && buffers_[buffer].per_sample && touched.insert(buffer).second) {
          floats += buffers_[buffer].size;
        }
      }
    }
    return std::min(std::max(kTileFloats / floats, least),
                    CeilDiv(context_.capacity, context_.workers.parts()));
  }

  bool IsTemporary(int buffer) const {
    const Buffer& own = buffers_[buffer];
    return !own.input && !own.output && own.variable == nullptr && !own.constant && !own.pinned;
  }
  bool StaysInTile(int buffer, const Reach& reach) const {
    return IsTemporary(buffer) && buffers_[buffer].per_sample && !reach.in_prelude &&
           reach.first_stage == reach.last_stage;
  }
  bool IsDerivable(int buffer) const {
    return facts_[buffer].derivable && StaysInTile(buffer, facts_[buffer].values);
  }
  // A shared temporary is no larger than weights, so it is kept without asking.
  bool IsKept(int buffer) const {
    return !IsTemporary(buffer) || (facts_[buffer].needed && !IsDerivable(buffer)) ||
           (!buffers_[buffer].per_sample && context_.model.training());
  }

  void ChooseRecomputed(StagePlan& stage) {
    for (const Task& task : stage.body) {
      const std::vector<Operand>& operands = task.op->operands;
      const bool cheap = !task.op->heavy() &&
                         std::ranges::count_if(operands, &Operand::written) == 1 &&
                         std::ranges::all_of(operands, [&](const Operand& operand) {
                           return !operand.read() || IsKept(operand.view.buffer) ||
                                  IsDerivable(operand.view.buffer);
                         });
      for (const Operand& operand : operands) {
        if (operand.written() && !cheap) facts_[operand.view.buffer].derivable = false;
      }
    }
    for (Task& task : std::views::reverse(stage.body)) {
      const int result = task.op->operands.front().view.buffer;
      task.recomputed = facts_[result].needed && IsDerivable(result);
      for (const Operand& operand : task.op->operands) {
        if (task.recomputed && operand.read()) facts_[operand.view.buffer].needed = true;
      }
    }
  }

  int64_t SampleStride(const Buffer& buffer) const { return buffer.per_sample ? buffer.size : 0; }
  int64_t BatchSize(const Buffer& buffer) const {
    return buffer.size * (buffer.per_sample ? context_.capacity : 1);
  }
  Place Fixed(const Buffer& buffer, const void* data) const {
    return {.base = Place::kFixed,
            .fixed = const_cast<void*>(data),
            .sample_stride = SampleStride(buffer)};
  }
  Place Allocated(const Buffer& buffer) const {
    return Fixed(
        buffer,
        context_.arena.Allocate<std::byte>(BatchSize(buffer) * SizeOf(buffer.dtype)).data());
  }

  // Time runs through the tasks of a body, or else through the stages: forward, and then back.
  void TakeTurns(int buffer, const Reach& reach, bool of_gradient, Place& place) {
    const Buffer& own = buffers_[buffer];
    const bool in_tile = StaysInTile(buffer, reach);
    const StagePlan& stage = stages_[reach.first_stage];
    const int64_t end = 2 * (in_tile ? std::ssize(stage.body) : std::ssize(stages_));
    Lifetime lifetime = in_tile ? Lifetime{reach.first_task, reach.last_task, own.size * stage.tile}
                                : Lifetime{reach.first_stage, reach.last_stage, BatchSize(own)};
    if (of_gradient) lifetime = {end - lifetime.last, end - lifetime.first, lifetime.size};
    if (!of_gradient && facts_[buffer].needed) lifetime.last = end;
    place = in_tile ? Place{.base = Place::kPartScratch}
                    : Place{.base = Place::kScratch, .sample_stride = SampleStride(own)};
    (in_tile ? tiles_[reach.first_stage] : batches_).Add(place, lifetime);
  }

  void PlaceValues(int buffer) {
    const Buffer& own = buffers_[buffer];
    Place& place = facts_[buffer].values_place;
    if (!facts_[buffer].values.exists()) return;
    if (const Tensor* outer = OuterTensor(own, context_)) {
      place = Fixed(own, outer->data);
    } else if (own.variable != nullptr) {
      place = own.variable->in_state
                  ? Place{.base = Place::kState, .offset = own.variable->range.begin}
                  : Fixed(own, context_.model.declaration(*own.variable).data().data());
    } else if (IsKept(buffer)) {
      place = Allocated(own);
      if (own.constant) *static_cast<float*>(place.fixed) = *own.constant;
    } else {
      TakeTurns(buffer, facts_[buffer].values, /*of_gradient=*/false, place);
    }
  }

  void PlaceGradient(int buffer) {
    const Buffer& own = buffers_[buffer];
    Place& place = facts_[buffer].gradient_place;
    const Tensor* outer = OuterTensor(own, context_);
    if (outer != nullptr && outer->gradient != nullptr) {
      place = Fixed(own, outer->gradient);
    } else if (own.variable != nullptr) {
      place = {.base = Place::kUpdate, .offset = own.variable->range.begin};
    } else if (facts_[buffer].has_gradient && own.pinned) {
      place = Allocated(own);
    } else if (facts_[buffer].has_gradient) {
      TakeTurns(buffer, facts_[buffer].gradient, /*of_gradient=*/true, place);
    }
  }

  void Locate(Clearing& clearing) const {
    clearing.place = facts_[clearing.buffer].gradient_place;
    clearing.size = buffers_[clearing.buffer].size;
  }

  // The scratch has the batches that stages hand on, what the ops prepare, and then each part's.
  void Bind(StagePlan& stage, int64_t scratch_floats, int64_t part_floats) {
    for (Clearing& clearing : stage.untouched) Locate(clearing);
    for (SharedGradient& shared : stage.shared_gradients) {
      shared.size = buffers_[shared.buffer].size;
      shared.total = facts_[shared.buffer].gradient_place;
    }
    int64_t op_floats = 0;
    for (auto* tasks : {&stage.prelude, &stage.body}) {
      const bool in_body = tasks == &stage.body;
      for (Task& task : *tasks) {
        for (Clearing& clearing : task.clearings) Locate(clearing);
        for (Operand& operand : task.op->operands) {
          if (!operand.view.present()) continue;
          const Facts& facts = facts_[operand.view.buffer];
          operand.values = facts.values_place;
          if (operand.has_gradient || operand.written()) operand.gradient = facts.gradient_place;
          if (in_body && operand.has_gradient) GivePartsTheirOwn(stage, operand, part_floats);
        }
        const Op::Needs needs = task.op->Bind(machine_, in_body ? stage.tile : context_.capacity);
        task.prepared =
            std::exchange(scratch_floats, scratch_floats + Aligned(needs.prepared_floats));
        op_floats = std::max(op_floats, Aligned(needs.scratch_floats));
      }
    }
    stage.first_part = scratch_floats;
    stage.op_scratch = part_floats;
    stage.gemm_scratch = stage.op_scratch + op_floats;
    stage.part_floats = stage.gemm_scratch + kernels::kGemmScratchFloats;
  }

  void GivePartsTheirOwn(StagePlan& stage, Operand& operand, int64_t& part_floats) const {
    const auto shared =
        std::ranges::find(stage.shared_gradients, operand.view.buffer, &SharedGradient::buffer);
    if (shared == stage.shared_gradients.end() || context_.workers.parts() == 1) return;
    if (!shared->part.exists()) {
      shared->part = {.base = Place::kPartScratch, .offset = part_floats};
      part_floats += Aligned(shared->size);
    }
    operand.part_gradient = shared->part;
  }

  const std::vector<Buffer>& buffers_;
  std::span<StagePlan> stages_;
  const Machine& machine_;
  const StageContext& context_;
  std::vector<Facts> facts_;  // By buffer.
  Pool batches_;
  std::vector<Pool> tiles_;  // By stage.
};

}  // namespace

void AssignPlaces(const Program& program, std::span<StagePlan> stages, const Machine& machine) {
  Placer(program, stages, machine).Run();
}

}  // namespace podring::strided
