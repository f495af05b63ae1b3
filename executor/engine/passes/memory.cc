#include "executor/engine/passes/memory.h"

#include <algorithm>
#include <map>

#include "executor/engine/lifetimes.h"

namespace podring {
namespace {

class MemoryAssigner {
 public:
  MemoryAssigner(const Model& model, const Schedule& schedule, Arena& arena)
      : model_(model), schedule_(schedule), arena_(arena), buffers_(schedule.buffers.size()) {}

  Memory Run() && {
    if (!model_.training()) ShareByLifetime();
    for (const Schedule::Operand given : schedule_.given) Allocate(given, /*learned=*/true);
    for (const Schedule::Step& step : schedule_.steps) AllocateOutputs(step);

    Memory memory = {.steps = std::vector<Memory::Step>(schedule_.steps.size())};
    for (const Schedule::Operand output : schedule_.outputs) ++buffers_[output.buffer].readers;
    for (const Schedule::Operand output : schedule_.outputs) {
      memory.outputs.push_back(WithGradient(output, /*in_place=*/false));
    }
    for (size_t i = schedule_.steps.size(); i-- > 0;) memory.steps[i] = Reverse(schedule_.steps[i]);
    for (const Schedule::Operand given : schedule_.given) memory.given.push_back(TensorOf(given));
    return memory;
  }

 private:
  struct Buffer {
    int64_t values = 0;
    void* data = nullptr;
    int readers = 0;
    bool differentiable = false;
    float* gradient = nullptr;  // Once a later step writes it.
  };

  int64_t BytesOf(Schedule::Operand operand) const {
    return SampleType(model_.value(operand.value))->bytes() *
           schedule_.buffers[operand.buffer].capacity();
  }

  // Layouts do not share: idle lanes must hold finite floats, and a row-major mask need not.
  void ShareByLifetime() {
    std::vector<Lifetime> lifetimes(buffers_.size());
    for (int64_t time = 0; const Schedule::Step& step : schedule_.steps) {
      for (const Schedule::Operand input : step.inputs) lifetimes[input.buffer].last = time;
      for (const Schedule::Operand output : step.outputs) {
        lifetimes[output.buffer] = {time, time, RoundUp(BytesOf(output), 4 * kStateAlignment)};
      }
      ++time;
    }
    for (const Schedule::Operand output : schedule_.outputs) {
      lifetimes[output.buffer].last = std::ssize(schedule_.steps);
    }
    for (const bool row_major : {false, true}) {
      std::vector<Lifetime> own = lifetimes;
      for (size_t i = 0; i < own.size(); ++i) {
        if (schedule_.buffers[i].row_major() != row_major) own[i] = {};
      }
      const Packing packing = PackByLifetime(own);
      std::byte* block = arena_.Allocate<std::byte>(packing.size).data();
      for (size_t i = 0; i < own.size(); ++i) {
        if (own[i].size > 0) buffers_[i].data = block + packing.offsets[i];
      }
    }
  }

  void Allocate(Schedule::Operand operand, bool learned) {
    const proto::Value& value = model_.value(operand.value);
    const TensorType type = SampleType(value).value();
    Buffer& buffer = buffers_[operand.buffer];
    buffer.values = type.size() * schedule_.buffers[operand.buffer].capacity();
    if (buffer.data == nullptr) buffer.data = arena_.Allocate<std::byte>(BytesOf(operand)).data();
    buffer.differentiable =
        learned && model_.training() && value.requires_grad() && type.dtype == DType::kFloat32;
  }

  void AllocateOutputs(const Schedule::Step& step) {
    bool learned = step.group != nullptr &&
                   std::ranges::any_of(model_.VariablesOf(step.group->calls), &Variable::trained);
    for (const Schedule::Operand input : step.inputs) {
      ++buffers_[input.buffer].readers;
      learned = learned || buffers_[input.buffer].differentiable;
    }
    for (const Schedule::Operand output : step.outputs) Allocate(output, learned);
    if (step.group != nullptr && step.group->match && step.group->match->keeps_output) {
      for (const Schedule::Operand output : step.outputs) ++buffers_[output.buffer].readers;
    }
  }

  Tensor TensorOf(Schedule::Operand operand) const {
    const TensorType type = SampleType(model_.value(operand.value)).value();
    return {.type = type,
            .shape = type.shape(),
            .layout = schedule_.buffers[operand.buffer],
            .data = buffers_[operand.buffer].data,
            .gradient = buffers_[operand.buffer].gradient};
  }

  // For the next step, going backward, that writes the operand's gradient.
  Tensor WithGradient(Schedule::Operand operand, bool in_place) {
    Buffer& buffer = buffers_[operand.buffer];
    const bool begun = buffer.gradient != nullptr;
    if (buffer.differentiable && !begun) {
      buffer.gradient = in_place && buffer.readers == 1 ? static_cast<float*>(buffer.data)
                                                        : TakeGradient(buffer.values);
    }
    Tensor tensor = TensorOf(operand);
    tensor.accumulate = begun;
    return tensor;
  }

  // The most recently freed one comes first: it is still in the cache.
  float* TakeGradient(int64_t floats) {
    std::vector<float*>& free = free_gradients_[floats];
    if (free.empty()) return arena_.Allocate(floats).data();
    float* gradient = free.back();
    free.pop_back();
    return gradient;
  }

  Memory::Step Reverse(const Schedule::Step& step) {
    Memory::Step placed = {.inputs = std::vector<Tensor>(step.inputs.size())};
    for (const Schedule::Operand output : step.outputs) {
      placed.has_backward |= placed.outputs.emplace_back(TensorOf(output)).gradient != nullptr;
    }
    const bool in_place =
        step.group != nullptr && step.group->match && step.group->match->gradient_in_place;
    for (size_t i = step.inputs.size(); i-- > 0;) {
      placed.inputs[i] = placed.has_backward ? WithGradient(step.inputs[i], in_place && i == 0)
                                             : TensorOf(step.inputs[i]);
      if (!placed.has_backward) placed.inputs[i].gradient = nullptr;
    }
    for (const Schedule::Operand output : step.outputs) {
      const Buffer& buffer = buffers_[output.buffer];
      if (buffer.gradient != nullptr) free_gradients_[buffer.values].push_back(buffer.gradient);
    }
    return placed;
  }

  const Model& model_;
  const Schedule& schedule_;
  Arena& arena_;
  std::vector<Buffer> buffers_;
  std::map<int64_t, std::vector<float*>> free_gradients_;  // By size.
};

}  // namespace

Memory AssignMemory(const Model& model, const Schedule& schedule, Arena& arena) {
  return MemoryAssigner(model, schedule, arena).Run();
}

}  // namespace podring
