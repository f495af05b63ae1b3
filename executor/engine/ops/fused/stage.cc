#include "executor/engine/ops/fused/stage.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <ranges>

#include "common/text/counted.h"
#include "executor/engine/ops/fused/lowering.h"

namespace podring::tuned {
namespace {

class Fused final : public Stage {
 public:
  explicit Fused(const StageContext& context)
      : kernels_(context.kernels),
        workers_(context.workers),
        layout_(context.layout()),
        inputs_(context.inputs),
        outputs_(context.outputs),
        program_(Lower(context.model, context.calls, context.output_ids).value()),
        places_(program_.slots.size()),
        operands_(workers_.parts(), std::vector<kernels::Operand>(places_.size())) {
    for (size_t i = 0; i < outputs_.size(); ++i) places_[program_.outputs[i]].output = &outputs_[i];
    for (size_t i = 0; i < places_.size(); ++i) Settle(context, program_.slots[i], places_[i]);
    PlanBackward();
    // The parameters' gradients come first, since they outlast a block.
    for (const bool of_parameters : {true, false}) {
      for (size_t i = 0; i < places_.size(); ++i) {
        Place& place = places_[i];
        const bool has_own = place.input != nullptr ||
                             (place.output != nullptr && place.output->gradient != nullptr);
        if (place.differentiable && !has_own && (place.repeated != nullptr) == of_parameters) {
          place.gradient = Reserve(program_.slots[i]);
        }
      }
      (of_parameters ? temporary_gradients_.begin : temporary_gradients_.end) = part_floats_;
    }
    for (size_t i = 0; i < places_.size(); ++i) {
      if (places_[i].temporary()) places_[i].values = Reserve(program_.slots[i]);
    }
  }

  std::string kernel() const override {
    return "fused, " + Counted(std::ssize(program_.steps), "instruction");
  }
  int64_t scratch_floats() const override { return workers_.parts() * part_floats_; }

  void Forward(const Pass& pass) override {
    for (size_t i = 0; i < places_.size(); ++i) {
      const Variable* variable = program_.slots[i].variable;
      if (variable != nullptr)
        Repeat({pass.state + variable->range.begin, pass.state + variable->range.end}, places_[i]);
    }
    ForEachBlock(pass, [&](int part, int64_t block, int valid) {
      // Spare lanes then compute what a sample does, so none meets a value that it is undefined on.
      for (const Tensor& input :
           std::span(inputs_).first(valid < layout_.lanes ? inputs_.size() : 0)) {
        kernels_.repeat_first_lane(In(input.values(), input, block), input.type.size(), valid);
      }
      const std::span operands = Locate(pass, part, block, /*forward=*/true);
      for (const Program::Step& step : program_.steps) Run(kernels_.execute, step, operands);
    });
  }

  void Backward(const Pass& pass) override {
    for (int part = 0; part < workers_.parts(); ++part) {
      std::fill_n(pass.scratch + part * part_floats_, temporary_gradients_.begin, 0.0F);
    }
    ForEachBlock(pass, [&](int part, int64_t block, int /*valid*/) {
      ClearInputGradients({.begin = block, .end = block + 1});
      std::fill_n(pass.scratch + part * part_floats_ + temporary_gradients_.begin,
                  temporary_gradients_.size(), 0.0F);
      const std::span operands = Locate(pass, part, block, /*forward=*/false);
      for (const Program::Step* step : recomputed_) Run(kernels_.execute, *step, operands);
      for (const Program::Step* step : differentiated_)
        Run(kernels_.differentiate, *step, operands);
    });
    ClearInputGradients({.begin = CeilDiv(pass.samples, layout_.lanes), .end = layout_.blocks});
    for (size_t i = 0; i < places_.size(); ++i) {
      const Variable* variable = program_.slots[i].variable;
      for (int part = 0; part < workers_.parts() && variable != nullptr && variable->trained();
           ++part) {
        kernels_.sum_lanes(pass.scratch + part * part_floats_ + places_[i].gradient,
                           variable->range.size(),
                           {.data = pass.update + variable->range.begin,
                            .accumulate = places_[i].begun || part > 0});
      }
    }
  }

 private:
  // Where a slot is.
  struct Place {
    const Tensor* input = nullptr;
    const Tensor* output = nullptr;
    float* repeated = nullptr;
    int64_t values = -1;  // In a part's scratch, like the next, or -1.
    int64_t gradient = -1;
    bool differentiable = false;
    bool begun = false;

    bool temporary() const { return input == nullptr && repeated == nullptr; }
  };

  void Settle(const StageContext& context, const Program::Slot& slot, Place& place) {
    if (slot.input) {
      place.input =
          &inputs_[std::ranges::find(context.input_ids, *slot.input) - context.input_ids.begin()];
      place.differentiable = place.input->gradient != nullptr;
    } else if (slot.variable != nullptr || !slot.constant.empty()) {
      place.repeated = context.arena.Allocate(slot.size * layout_.lanes).data();
      place.differentiable =
          slot.variable != nullptr && slot.variable->trained() && context.model.training();
      place.begun = context.begun.contains(slot.variable);
      Repeat(slot.constant, place);
    }
  }

  // Backward computes again the values that it needs: a later stage may have overwritten an output.
  void PlanBackward() {
    using enum kernels::Instruction::Code;
    const auto flows = [&](const Program::Step& step) {
      return step.instruction.code != kDetach && step.instruction.code != kMax &&
             (places_[step.a.slot].differentiable || places_[step.b.slot].differentiable);
    };
    for (const Program::Step& step : program_.steps)
      places_[step.out.slot].differentiable |= flows(step);
    std::vector<bool> needed(places_.size());
    for (const Program::Step& step : std::views::reverse(program_.steps)) {
      const kernels::Instruction& own = step.instruction;
      const bool linear =
          own.code == kAdd || own.code == kSubtract || own.code == kSum ||
          (own.code == kActivation && own.activation.kind == kernels::Activation::kIdentity);
      if (flows(step)) differentiated_.push_back(&step);
      if (needed[step.out.slot]) recomputed_.push_back(&step);
      if (needed[step.out.slot] || (flows(step) && !linear))
        needed[step.a.slot] = needed[step.b.slot] = true;
    }
    std::ranges::reverse(recomputed_);
  }

  int64_t Reserve(const Program::Slot& slot) {
    return std::exchange(part_floats_,
                         part_floats_ + RoundUp(slot.size * layout_.lanes, kStateAlignment));
  }

  void Repeat(std::span<const float> values, const Place& place) const {
    for (float* next = place.repeated; const float value : values)
      next = std::fill_n(next, layout_.lanes, value);
  }

  // Null if `batch` is.
  float* In(float* batch, const Tensor& tensor, int64_t block) const {
    return batch != nullptr ? batch + block * tensor.shape.size() * layout_.lanes : nullptr;
  }

  void ClearInputGradients(Range blocks) const {
    for (const Tensor& input : inputs_) {
      if (input.accumulate) continue;
      std::fill(In(input.gradient, input, blocks.begin), In(input.gradient, input, blocks.end),
                0.0F);
    }
  }

  // Blocks without a sample are passed over.
  template <typename F>
  void ForEachBlock(const Pass& pass, const F& work) const {
    workers_.Run([&](int part) {
      const Range blocks =
          Range{.end = CeilDiv(pass.samples, layout_.lanes)}.Part(part, workers_.parts());
      for (int64_t block = blocks.begin; block < blocks.end; ++block) {
        work(part, block, layout_.Valid(static_cast<int>(block), pass.samples));
      }
    });
  }

  // By slot.
  std::span<const kernels::Operand> Locate(const Pass& pass, int part, int64_t block,
                                           bool forward) {
    const auto in_scratch = [&](int64_t offset) {
      return offset < 0 ? nullptr : pass.scratch + part * part_floats_ + offset;
    };
    for (size_t i = 0; i < places_.size(); ++i) {
      const Place& place = places_[i];
      kernels::Operand& operand = operands_[part][i];
      operand.values = place.repeated != nullptr ? place.repeated : in_scratch(place.values);
      operand.gradient = in_scratch(place.gradient);
      const Tensor* tensor = place.input != nullptr ? place.input : place.output;
      if (tensor == nullptr) continue;
      if (forward || tensor == place.input) operand.values = In(tensor->values(), *tensor, block);
      if (place.differentiable && place.gradient < 0)
        operand.gradient = In(tensor->gradient, *tensor, block);
    }
    return operands_[part];
  }

  static void Run(decltype(kernels::Table::execute) kernel, const Program::Step& step,
                  std::span<const kernels::Operand> slots) {
    const auto operand = [&](const Program::View& view) {
      kernels::Operand found = slots[view.slot];
      found.at = view.map.at.data();
      return found;
    };
    kernel(step.instruction, operand(step.a), operand(step.b), operand(step.out));
  }

  const kernels::Table& kernels_;
  Workers& workers_;
  Layout layout_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  Program program_;
  std::vector<Place> places_;                            // By slot.
  std::vector<std::vector<kernels::Operand>> operands_;  // By part and then by slot.
  std::vector<const Program::Step*> recomputed_;
  std::vector<const Program::Step*> differentiated_;  // From the last to the first.
  int64_t part_floats_ = 0;
  Range temporary_gradients_;
};

}  // namespace

bool CanFuse(const Model& model, int call) {
  return model.StandsAlone(call) && Lower(model, {&call, 1}, {}).has_value();
}

std::unique_ptr<Stage> MakeFused(const StageContext& context) {
  return std::make_unique<Fused>(context);
}

}  // namespace podring::tuned
