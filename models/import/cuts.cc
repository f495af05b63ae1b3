#include "models/import/cuts.h"

#include <algorithm>
#include <map>
#include <set>

#include "models/graph/batch_totals.h"
#include "models/graph/model.h"
#include "models/import/loss_calls.h"

namespace podring {
namespace {

// Common layers that are known to take each sample by itself, which saves running them to find out.
bool TakesSamplesApart(const proto::Call& call) {
  return IsOneOf(call, {"conv1d", "conv2d", "conv_transpose2d", "embedding", "linear", "relu",
                        "max_pool2d", "adaptive_avg_pool2d", "gelu", "dropout", "group_norm"}) ||
         (IsOneOf(call, {"batch_norm"}) && !ArgumentOf(call, "training").flag());
}

class CutMarker {
 public:
  CutMarker(const TraceAnalysis& analysis, std::span<const proto::Value> outputs,
            const VariableList& variables, bool training)
      : analysis_(analysis), variables_(variables), types_(TypesOf(analysis)) {
    for (const proto::Value& output : outputs) {
      outputs_.insert(output.id());
      *function_.add_outputs() = output;
    }
    for (const proto::Variable& variable : variables) {
      if (training && variable.kind() == proto::Variable::BUFFER) buffers_.insert(variable.name());
    }
    const std::vector<bool> kept =
        CallsBehind(analysis, outputs_, training ? analysis.variable_storage : std::set<int>());
    for (size_t index = 0; index < kept.size(); ++index) {
      if (!kept[index]) continue;
      *function_.add_calls() = analysis.calls[index];
      writes_.push_back(analysis.writes[index]);
      written_.insert(writes_.back().begin(), writes_.back().end());
    }
  }

  proto::Function Run(const TraceAnalyzer& analyzer) && {
    MarkInvariants();
    TrackLives();
    JoinAcrossLives();
    JoinAroundWrites();
    for (int first = 0, end = 0; first < size(); first = end) {
      for (end = first + 1; end < size() && (call(end).joined() || call(end).invariant());) ++end;
      if (!MixesSamples({.begin = first, .end = end}, analyzer)) continue;
      for (int index = first; index < end; ++index) {
        call(index).set_mixes_samples(!call(index).invariant());
      }
    }
    return std::move(function_);
  }

 private:
  struct Life {
    int born = -1;      // The call that returns it, or for an input the first that reads it.
    int last_use = -1;  // size() for an output.
  };

  int size() const { return function_.calls_size(); }
  proto::Call& call(int index) { return *function_.mutable_calls(index); }

  int StorageOf(int id) const {
    const auto found = analysis_.storage.find(id);
    return found == analysis_.storage.end() ? -1 : found->second;
  }

  bool ReadsBuffer(const proto::Call& reader) const {
    return std::ranges::any_of(VariablesRead(reader),
                               [&](const std::string& name) { return buffers_.contains(name); });
  }

  bool IsBatch(int id) const {
    const std::optional<TensorType> type = SampleType(*types_.at(id));
    return type && type->size() <= kMaxValueFloats && !analysis_.irregular.contains(id);
  }

  void MarkInvariants() {
    const auto is_invariant = [&](int id) { return invariants_.contains(id); };
    const auto must_be_kept = [&](const proto::Value& result) {
      return outputs_.contains(result.id()) || written_.contains(StorageOf(result.id()));
    };
    for (int index = 0; index < size(); ++index) {
      proto::Call& candidate = call(index);
      if (candidate.random() || IsTotal(candidate) || !writes_[index].empty() ||
          ReadsBuffer(candidate) || std::ranges::any_of(candidate.results(), must_be_kept) ||
          !std::ranges::all_of(ValuesRead(candidate), is_invariant)) {
        continue;
      }
      candidate.set_invariant(true);
      for (const proto::Value& result : candidate.results()) {
        invariants_[result.id()] = index;
      }
    }
  }

  void TrackLives() {
    for (int index = 0; index < size(); ++index) {
      if (call(index).invariant()) continue;
      for (const int id : ValuesRead(call(index))) {
        if (!invariants_.contains(id))
          lives_.emplace(id, Life{index}).first->second.last_use = index;
      }
      for (const proto::Value& result : call(index).results()) lives_[result.id()] = {index};
    }
    for (const int id : outputs_) lives_[id].last_use = size();
  }

  void Join(int born, int last_use) {
    for (int index = born + 1; index <= std::min(last_use, size() - 1); ++index) {
      call(index).set_joined(!call(index).invariant());
    }
  }

  void JoinAcrossLives() {
    for (const auto& [id, life] : lives_) {
      if (!IsBatch(id)) Join(life.born, life.last_use);
    }
  }

  // A cut copies values, so a write that is seen through an older view must not be parted from it.
  void JoinAroundWrites() {
    std::map<int, std::vector<Life>> by_storage;
    for (const auto& [id, life] : lives_) {
      std::vector<Life>& sharers = by_storage[StorageOf(id)];
      sharers.push_back(life);
      // An input is older than the call that first reads it.
      if (analysis_.IsGiven(id) && life.last_use > life.born) given_.insert(StorageOf(id));
    }
    for (int index = 0; index < size(); ++index) {
      for (const int storage : writes_[index]) {
        const std::vector<Life>& sharers = by_storage[storage];
        const auto sees_it = [&](Life life) { return life.born < index && life.last_use > index; };
        const bool outlives =
            analysis_.variable_storage.contains(storage) || given_.contains(storage);
        if (sharers.empty() || (!outlives && std::ranges::none_of(sharers, sees_it))) continue;
        Join(std::ranges::min(sharers, {}, &Life::born).born,
             std::ranges::max(sharers, {}, &Life::last_use).last_use);
      }
    }
  }

  // Of calls between two cuts.
  bool MixesSamples(Range calls, const TraceAnalyzer& analyzer) {
    std::set<int> members;
    for (auto index = static_cast<int>(calls.begin); index < calls.end; ++index) {
      if (call(index).invariant()) continue;
      if (ReadsBuffer(call(index))) return true;
      members.insert(index);
    }
    if (members.empty()) return false;
    if (const proto::Call& only = call(*members.begin());
        members.size() == 1 && TakesSamplesApart(only) && ValuesRead(only).size() == 1 &&
        IsBatch(ValuesRead(only)[0]) && !invariants_.contains(ValuesRead(only)[0])) {
      return false;
    }

    proto::Function part;
    std::map<int, proto::Value> inputs;
    // From the last, so that the invariant calls that are added on the way are visited too.
    for (auto member = members.rbegin(); member != members.rend(); ++member) {
      for (const int id : ValuesRead(call(*member))) {
        if (invariants_.contains(id)) {
          members.insert(invariants_.at(id));
        } else if (analysis_.IsGiven(id) || lives_.at(id).born < calls.begin) {
          inputs[id] = *types_.at(id);
        }
      }
    }
    for (const int index : members) {
      proto::Call& copy = *part.add_calls() = call(index);
      if (copy.random() && SwitchToEvaluation(copy)) copy.set_random(false);
      for (const proto::Value& result : copy.results()) {
        if (!copy.invariant() && lives_.at(result.id()).last_use >= calls.end) {
          *part.add_outputs() = result;
        }
      }
    }
    return !analyzer.IsSeparable(part, inputs, variables_);
  }

  const TraceAnalysis& analysis_;
  const VariableList& variables_;
  std::map<int, const proto::Value*> types_;
  std::set<int> outputs_;
  std::set<std::string> buffers_;  // Those that this function changes.
  proto::Function function_;
  std::vector<std::set<int>> writes_;  // By call, the storage that it writes to.
  std::set<int> written_;
  std::set<int> given_;            // The storage of inputs that are read more than once.
  std::map<int, int> invariants_;  // The calls that return them, by id.
  std::map<int, Life> lives_;      // Of all other values.
};

}  // namespace

proto::Function MarkCuts(const TraceAnalysis& analysis, std::span<const proto::Value> outputs,
                         const VariableList& variables, bool training,
                         const TraceAnalyzer& analyzer) {
  return CutMarker(analysis, outputs, variables, training).Run(analyzer);
}

}  // namespace podring
