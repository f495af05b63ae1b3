#include "executor/engine/passes/fusion.h"

#include <algorithm>
#include <map>
#include <set>

namespace podring {
namespace {

// One for each match, and for each call that has none. Invariant calls are in none yet.
std::vector<Group> MatchCalls(const Model& model, const std::optional<Target>& target) {
  std::vector<Group> groups;
  for (int index = 0, taken = -1; index < model.num_calls(); ++index) {
    if (model.call(index).invariant()) continue;
    if (index > taken) {
      Group& group = groups.emplace_back();
      const std::optional<CallView> call =
          target ? CallView::At(model, index, *target) : std::nullopt;
      if (call) group.match = MatchOp(*call);
      if (group.match) {
        const CallView& last = group.match->last.value_or(*call);
        group.inputs =
            group.match->inputs.empty() ? std::vector{call->input_id()} : group.match->inputs;
        group.outputs = {last.output_id()};
        taken = last.index();
      }
    }
    groups.back().calls.push_back(index);
  }
  return groups;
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

// Gives one of LibTorch's groups its inputs, and the invariant calls that it needs.
void GatherInputs(const Model& model, Group& group) {
  std::set<int> calls(group.calls.begin(), group.calls.end());
  std::set<int> inputs;
  // From the last, so that the calls that are added on the way are visited too.
  for (auto index = calls.rbegin(); index != calls.rend(); ++index) {
    for (const int id : ValuesRead(model.call(*index))) {
      const int writer = model.writer(id);
      if (writer >= 0 && model.call(writer).invariant()) calls.insert(writer);
      if (!calls.contains(writer)) inputs.insert(id);
    }
  }
  group.calls.assign(calls.begin(), calls.end());
  group.inputs.assign(inputs.begin(), inputs.end());
}

}  // namespace

absl::StatusOr<std::vector<Group>> Fuse(const Model& model, const FusionOptions& options) {
  std::vector<Group> groups = MatchCalls(model, options.target);
  ReturnLightRunsToLibTorch(groups);
  groups = MergeLibTorchCalls(model, std::move(groups), options.several_cores);

  std::set<int> crossing;
  for (const proto::Value& output : model.function().outputs()) crossing.insert(output.id());
  for (Group& group : groups) {
    if (!group.match) GatherInputs(model, group);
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
    if (Group& group = *group_of_call.at(writer); !group.match) group.outputs.push_back(id);
  }
  return groups;
}

}  // namespace podring
