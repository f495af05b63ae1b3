#include "executor/engine/passes/layouts.h"

#include <algorithm>
#include <map>

namespace podring {
namespace {

class LayoutAssigner {
 public:
  Schedule::Operand Define(int value, Layout layout) {
    copies_[origins_[value] = value] = {static_cast<int>(schedule.buffers.size())};
    schedule.buffers.push_back(layout);
    return Original(value);
  }

  void DefineView(int view, int of) { origins_[view] = origins_.at(of); }

  Schedule::Operand Original(int value) const {
    return {.value = value, .buffer = copies_.at(origins_.at(value)).front()};
  }

  // Adds a reorder, unless an earlier step has needed the same.
  Schedule::Operand Read(int value, Layout layout) {
    const int origin = origins_.at(value);
    std::vector<int>& buffers = copies_.at(origin);
    const auto found =
        std::ranges::find(buffers, layout, [&](int i) { return schedule.buffers[i]; });
    if (found != buffers.end()) return {.value = value, .buffer = *found};
    buffers.push_back(static_cast<int>(schedule.buffers.size()));
    schedule.buffers.push_back(layout);
    schedule.steps.push_back(
        {.inputs = {Original(origin)}, .outputs = {{.value = origin, .buffer = buffers.back()}}});
    return {.value = value, .buffer = buffers.back()};
  }

  Schedule schedule;

 private:
  std::map<int, int> origins_;              // For each value, itself or what it is a view of.
  std::map<int, std::vector<int>> copies_;  // The buffers of each origin.
};

}  // namespace

Schedule AssignLayouts(const Model& model, std::span<const Group> groups, Layout rows,
                       Layout lanes) {
  LayoutAssigner assigner;
  Schedule& schedule = assigner.schedule;
  for (const auto* given : {&model.graph().inputs(), &model.graph().labels()}) {
    for (const proto::Value& value : *given)
      schedule.given.push_back(assigner.Define(value.id(), rows));
  }
  for (const Group& group : groups) {
    if (group.is_view()) {
      assigner.DefineView(group.outputs.front(), group.inputs.front());
      continue;
    }
    using enum Match::Layouts;
    const Match::Layouts layouts = group.match ? group.match->layout : kRowMajor;
    const Layout read = layouts == kLanes ? lanes : rows;
    const Layout written = layouts == kRowMajor ? rows : lanes;
    Schedule::Step step = {.group = &group};
    for (const int id : group.inputs) step.inputs.push_back(assigner.Read(id, read));
    for (const int id : group.outputs) step.outputs.push_back(assigner.Define(id, written));
    schedule.steps.push_back(std::move(step));
  }
  for (const proto::Value& output : model.function().outputs()) {
    schedule.outputs.push_back(assigner.Original(output.id()));
  }
  return std::move(schedule);
}

}  // namespace podring
