#include "executor/engine/passes/fusion.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "executor/engine/invariants.h"
#include "executor/engine/ops/fused/stage.h"
#include "executor/engine/passes/strided_runs.h"

namespace podring {
namespace {

// One for each match, and for each call that has none. Invariant calls are in none yet.
std::vector<Group> MatchCalls(const Model& model, const std::optional<Target>& target) {
  std::vector<Group> groups;
  for (int index = 0, taken = -1; index < model.num_calls(); ++index) {
    if (model.call(index).invariant()) continue;
    if (index > taken) {
      Group& group = groups.emplace_back();
      if (target) group.match = MatchOp(model, index, *target);
      if (group.match) {
        taken = group.match->last ? group.match->last->index() : index;
        group.inputs = group.match->inputs;
        group.outputs = {model.call(taken).results(0).id()};
      }
    }
    groups.back().calls.push_back(index);
  }
  return groups;
}

// An op may read past the calls before it. Those are dropped, unless something else needs them.
void DropBypassedCalls(const Model& model, std::vector<Group>& groups) {
  std::set<int> bypassed;
  std::set<int> needed;
  for (const proto::Value& output : model.function().outputs()) needed.insert(output.id());
  const auto is_needed = [&](const proto::Value& result) { return needed.contains(result.id()); };
  for (Group& group : std::views::reverse(groups)) {
    const proto::Call& call = model.call(group.calls.front());
    if (bypassed.contains(group.calls.front()) && group.calls.size() == 1 &&
        std::ranges::none_of(call.results(), is_needed)) {
      group.calls.clear();
      continue;
    }
    const std::vector<int> read = group.match ? group.inputs : ValuesRead(call);
    needed.insert(read.begin(), read.end());
    if (group.match) bypassed.insert(group.match->bypassed.begin(), group.match->bypassed.end());
  }
  std::erase_if(groups, [](const Group& group) { return group.calls.empty(); });
}

// A call that has no op of its own may go to a fused stage, which then takes its neighbours too.
std::vector<Group> FuseRuns(const Model& model, std::vector<Group> groups) {
  const auto can_fuse = [&](const Group& group) {
    return group.kind != Group::kStrided && !(group.match && group.match->heavy) &&
           std::ranges::all_of(group.calls, [&](int call) { return tuned::CanFuse(model, call); });
  };
  std::vector<Group> merged;
  for (size_t next = 0; next < groups.size();) {
    if (groups[next].match || !can_fuse(groups[next])) {
      merged.push_back(std::move(groups[next++]));
      continue;
    }
    Group run = {.match = Match{.make = tuned::MakeFused}, .kind = Group::kFused};
    for (; !merged.empty() && can_fuse(merged.back()); merged.pop_back()) {
      run.calls.insert(run.calls.begin(), merged.back().calls.begin(), merged.back().calls.end());
    }
    for (; next < groups.size() && can_fuse(groups[next]); ++next) {
      run.calls.insert(run.calls.end(), groups[next].calls.begin(), groups[next].calls.end());
    }
    merged.push_back(std::move(run));
  }
  return merged;
}

void ReturnLightRunsToLibTorch(std::vector<Group>& groups) {
  const auto is_tuned = [](const Group& group) { return group.match.has_value(); };
  if (std::ranges::all_of(groups, is_tuned)) return;
  for (auto first = groups.begin(); first != groups.end();) {
    const auto end = std::find_if_not(first, groups.end(), is_tuned);
    if (std::none_of(first, end, [](const Group& group) { return group.match->heavy; })) {
      for (Group& group : std::span(first, end)) group = {.calls = group.calls};
    }
    first = std::find_if(end, groups.end(), is_tuned);
  }
}

std::vector<Group> MergeLibTorchCalls(const Model& model, std::vector<Group> groups,
                                      bool several_cores) {
  std::vector<Group> merged;
  for (Group& group : groups) {
    if (group.match) {
      merged.push_back(std::move(group));
      continue;
    }
    for (const int index : group.calls) {
      const proto::Call& call = model.call(index);
      const bool continues =
          !merged.empty() && !merged.back().match &&
          (call.joined() || !several_cores ||
           call.mixes_samples() == model.call(merged.back().calls.back()).mixes_samples());
      (continues ? merged.back() : merged.emplace_back()).calls.push_back(index);
    }
  }
  return merged;
}

// Gives a run of calls its inputs, and the invariant calls that it needs.
void GatherInputs(const Model& model, Group& group) {
  group.calls = WithInvariants(model, {group.calls.begin(), group.calls.end()});
  std::set<int> inputs;
  for (const int index : group.calls) {
    for (const int id : ValuesRead(model.call(index))) {
      if (!std::ranges::binary_search(group.calls, model.writer(id))) inputs.insert(id);
    }
  }
  group.inputs.assign(inputs.begin(), inputs.end());
}

}  // namespace

absl::StatusOr<std::vector<Group>> Fuse(const Model& model, const FusionOptions& options) {
  std::vector<Group> groups = MatchCalls(model, options.target);
  DropBypassedCalls(model, groups);
  if (options.target)
    groups = FuseRuns(model, TakeStridedRuns(model, std::move(groups), options.lanes_idle));
  ReturnLightRunsToLibTorch(groups);
  groups = MergeLibTorchCalls(model, std::move(groups), options.several_cores);

  std::set<int> crossing;
  for (const proto::Value& output : model.function().outputs()) crossing.insert(output.id());
  for (Group& group : groups) {
    if (group.takes_any_calls()) GatherInputs(model, group);
    crossing.insert(group.inputs.begin(), group.inputs.end());
  }
  std::map<int, Group*> group_of_call;
  for (Group& group : groups) {
    for (const int index : group.calls) group_of_call[index] = &group;
  }
  for (const int id : crossing) {
    const int writer = model.writer(id);
    if (writer < 0) continue;
    const std::optional<TensorType> type = SampleType(model.value(id));
    if (!type || type->size() > kMaxValueFloats || model.call(writer).invariant()) {
      return absl::InvalidArgumentError(Describe(model.call(writer)) +
                                        " is malformed; import the model again");
    }
    Group& group = *group_of_call.at(writer);
    if (group.takes_any_calls()) group.outputs.push_back(id);
  }
  GiveEmbeddingsToStridedRuns(groups);
  return groups;
}

}  // namespace podring
