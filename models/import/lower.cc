#include "models/import/lower.h"

#include <algorithm>
#include <ranges>

#include "common/range.h"
#include "models/graph/program.h"
#include "models/graph/shapes.h"
#include "models/import/tuned_ops.h"

namespace podring {
namespace {

class Lowering {
 public:
  Lowering(const TraceAnalysis& analysis, int result, const VariableList& variables, bool training)
      : analysis_(analysis), result_(result), context_{.training = training} {
    KeepCallsWithEffect();
    TrackValues();
    FindExclusive(variables);
    BlockCuts();
  }

  proto::Nodes Run() && {
    const std::vector<std::optional<TunedOp>> tuned = ChooseTunedOps();
    places_[0] = {.value = 0, .shape = ShapeOf(0)};
    for (int first = 0, end = 0; first < size(); first = end) {
      end = first + 1;
      if (tuned[first]) {
        AddTuned(tuned[first]->node, call(first).results(0).id());
        continue;
      }
      while (end < size() && !tuned[end] && !BeginsLoss(end)) ++end;
      AddProgram({.begin = first, .end = end});
    }
    return std::move(nodes_);
  }

 private:
  struct Life {
    const proto::Value* type = nullptr;
    int born = -1;      // The call that returns it.
    int last_use = -1;  // size() for the result.
  };
  // Where a value of the trace is among those of the graph.
  struct Place {
    int value = 0;
    Shape shape;
  };

  int size() const { return static_cast<int>(kept_.size()); }
  const proto::Call& call(int index) const { return analysis_.calls[kept_[index]]; }
  Shape ShapeOf(int id) const { return ShapeOfDims(context_.batches.at(id)); }

  int StorageOf(int id) const {
    const auto found = analysis_.storage.find(id);
    return found == analysis_.storage.end() ? -1 : found->second;
  }

  // A loss mixes the samples. Apart from it, the rest of a program can be split among cores.
  bool BeginsLoss(int cut) const {
    const auto prediction = lives_.find(analysis_.prediction.value_or(-1));
    return prediction != lives_.end() && prediction->second.born == cut - 1 && !blocked_[cut];
  }

  void KeepCallsWithEffect() {
    std::set<int> needed = {result_};
    std::set<int> needed_storage = {StorageOf(result_)};
    if (context_.training)
      needed_storage.insert(analysis_.variable_storage.begin(), analysis_.variable_storage.end());
    for (int index = static_cast<int>(analysis_.calls.size()) - 1; index >= 0; --index) {
      const proto::Call& candidate = analysis_.calls[index];
      const auto is_needed = [&](const proto::Value& value) { return needed.contains(value.id()); };
      const auto is_read = [&](int storage) { return needed_storage.contains(storage); };
      if (std::ranges::none_of(candidate.results(), is_needed) &&
          std::ranges::none_of(analysis_.writes[index], is_read)) {
        continue;
      }
      kept_.push_back(index);
      for (const int id : ValuesRead(candidate)) {
        needed.insert(id);
        needed_storage.insert(StorageOf(id));
      }
    }
    std::ranges::reverse(kept_);
  }

  void TrackValues() {
    lives_[0] = {.type = &analysis_.input};
    for (int index = 0; index < size(); ++index) {
      for (const int id : ValuesRead(call(index))) lives_[id].last_use = index;
      for (const proto::Value& value : call(index).results()) {
        lives_[value.id()] = {.type = &value, .born = index};
      }
    }
    lives_[result_].last_use = size();
    for (const auto& [id, life] : lives_) {
      const std::optional<std::vector<int64_t>> dims = SampleDims(*life.type);
      const int64_t count = dims ? CountOf(*dims) : 0;
      if (life.type->dtype() == kFloat32 && !analysis_.irregular.contains(id) && count > 0 &&
          (count <= kMaxValueFloats || id == 0 || id == result_)) {
        context_.batches[id] = *dims;
      }
    }
  }

  void FindExclusive(const VariableList& variables) {
    std::map<std::string, int> reads;
    for (int index = 0; index < size(); ++index) {
      ForEachArgument(call(index),
                      [&](const proto::Argument& argument) { ++reads[argument.variable()]; });
    }
    for (const proto::Variable& variable : variables) {
      if (reads[variable.name()] == 1 && variable.dtype() == kFloat32) {
        context_.exclusive[variable.name()] = &variable;
      }
    }
  }

  // Cut p lies before call p.
  void BlockCuts() {
    blocked_.resize(size() + 1);
    const auto keep_together = [&](int born, int last_use) {
      for (int cut = born + 1; cut <= last_use; ++cut) blocked_[cut] = true;
    };
    std::map<int, std::vector<Life>> by_storage;
    for (const auto& [id, life] : lives_) {
      if (!context_.batches.contains(id)) keep_together(life.born, life.last_use);
      by_storage[StorageOf(id)].push_back(life);
    }
    // A cut copies values, so a write that is seen through an older one must not be parted from it.
    for (int index = 0; index < size(); ++index) {
      for (const int storage : analysis_.writes[kept_[index]]) {
        const std::vector<Life>& sharers = by_storage[storage];
        const auto sees_it = [&](Life life) { return life.born < index && life.last_use > index; };
        const bool of_variable = analysis_.variable_storage.contains(storage) && !sharers.empty();
        if (!of_variable && std::ranges::none_of(sharers, sees_it)) continue;
        keep_together(std::ranges::min(sharers, {}, &Life::born).born,
                      std::ranges::max(sharers, {}, &Life::last_use).last_use);
      }
    }
  }

  std::vector<std::optional<TunedOp>> ChooseTunedOps() const {
    std::vector<std::optional<TunedOp>> tuned(size());
    for (int index = 0; index < size(); ++index) {
      if (blocked_[index] || blocked_[index + 1]) continue;
      tuned[index] = MatchTunedOp(call(index), context_);
      if (tuned[index] && lives_.at(call(index).results(0).id()).last_use < 0) tuned[index].reset();
    }
    for (auto first = tuned.begin(); first != tuned.end();) {
      const auto end = std::ranges::find_if(first, tuned.end(), [](const auto& op) { return !op; });
      if (std::ranges::none_of(first, end, [](const auto& op) { return op->heavy(); })) {
        std::ranges::fill(first, end, std::optional<TunedOp>());
      }
      first = end == tuned.end() ? end : end + 1;
    }
    return tuned;
  }

  Place Append(proto::Node node, const Shape& shape) {
    *nodes_.add_nodes() = std::move(node);
    return {.value = nodes_.nodes_size(), .shape = shape};
  }

  void AddTuned(proto::Node node, int result) {
    const Place first = places_.at(node.inputs(0));
    if (node.op_case() == proto::Node::OP_NOT_SET) {
      places_[result] = first;
      return;
    }
    const bool elementwise = node.has_relu() || node.has_activation() || node.has_dropout();
    for (int& input : *node.mutable_inputs()) {
      Place place = places_.at(input);
      if (!elementwise && !node.has_linear() && place.shape != ShapeOf(input)) {
        proto::Node reshape;
        reshape.set_name("reshape");
        reshape.add_inputs(place.value);
        *reshape.mutable_reshape() = ShapeOf(input).ToProto();
        place = places_[input] = Append(std::move(reshape), ShapeOf(input));
      }
      input = place.value;
    }
    places_[result] = Append(std::move(node), elementwise ? first.shape : ShapeOf(result));
  }

  void AddProgram(Range calls) {
    proto::Node node;
    proto::Program& program = *node.mutable_program();
    std::set<int> inputs;
    std::vector<int> outputs;
    for (auto index = static_cast<int>(calls.begin); index < calls.end; ++index) {
      *program.add_calls() = call(index);
      for (const int id : ValuesRead(call(index))) {
        if (lives_.at(id).born < calls.begin) inputs.insert(id);
      }
      for (const proto::Value& value : call(index).results()) {
        if (lives_.at(value.id()).last_use >= calls.end) outputs.push_back(value.id());
      }
      ForEachArgument(call(index), [&](const proto::Argument& argument) {
        if (argument.has_target()) *program.mutable_target() = *analysis_.target;
      });
    }
    // One that only changes buffers hands on a value, so that it has a place in the graph.
    if (outputs.empty()) {
      outputs.push_back(std::ranges::find_if(lives_, [&](const auto& entry) {
                          return entry.second.born < calls.begin &&
                                 entry.second.last_use >= calls.end;
                        })->first);
      inputs.insert(outputs.back());
    }

    for (const int id : inputs) {
      node.add_inputs(places_.at(id).value);
      *program.add_inputs() = *lives_.at(id).type;
    }
    for (const int id : outputs) *program.add_outputs() = *lives_.at(id).type;
    const proto::Call& first = program.calls(0);
    node.set_name(first.module().empty() ? BaseName(first) : first.module());
    for (const int id : outputs) {
      proto::Node next;
      next.set_name(node.name());
      next.mutable_next_output();
      places_[id] = Append(std::exchange(node, std::move(next)), ShapeOf(id));
    }
  }

  const TraceAnalysis& analysis_;
  int result_;
  TunedOpContext context_;
  std::vector<int> kept_;  // Calls are counted among these.
  std::map<int, Life> lives_;
  std::vector<bool> blocked_;
  std::map<int, Place> places_;
  proto::Nodes nodes_;
};

}  // namespace

proto::Nodes Lower(const TraceAnalysis& analysis, int result, const VariableList& variables,
                   bool training) {
  return Lowering(analysis, result, variables, training).Run();
}

}  // namespace podring
