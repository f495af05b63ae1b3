// Each pass of the compiler by itself.
#include <gmock/gmock.h>

#include <algorithm>
#include <string>
#include <vector>

#include "executor/engine/passes/fusion.h"
#include "executor/engine/passes/layouts.h"
#include "executor/engine/passes/memory.h"
#include "models/graph/builder.h"

namespace podring {
namespace {

constexpr Layout kRows = {.blocks = 8};
constexpr Layout kLanes = {.lanes = 4, .blocks = 2};

// No op takes a sine.
Model WithSines() {
  GraphBuilder g(Shape{2, 6, 6});
  int x = g.Relu(g.BatchNorm("bn", g.Conv("conv", GraphBuilder::kInput, 3, {.size = 3})));
  x = g.Elementwise("sin", g.Relu(g.Elementwise("sin", x, {})), {});
  return g.Finish(g.Linear("fc", x, 5)).value();
}

std::vector<Group> GroupsOf(const Model& model) {
  return Fuse(model, {.target = Target{.lanes = kLanes}}).value();
}

TEST(FusionPass, LeavesLibTorchOnlyWhatNoOpTakesAndCheapCallsAmongThat) {
  const Model model = WithSines();
  std::vector<std::string> found;
  for (const Group& group : GroupsOf(model)) {
    std::string& text = found.emplace_back(group.match ? "tuned" : "LibTorch");
    for (const int index : group.calls) (text += " ") += BaseName(model.call(index));
  }
  EXPECT_THAT(found,
              testing::ElementsAre("tuned conv2d", "tuned batch_norm relu", "LibTorch sin relu sin",
                                   "tuned reshape", "tuned linear"));
  EXPECT_EQ(Fuse(model, {}).value().size(), 1);
}

TEST(LayoutPass, ReordersOnlyBetweenLayoutsAndNotForViews) {
  const Model model = WithSines();
  const std::vector<Group> groups = GroupsOf(model);
  const Schedule schedule = AssignLayouts(model, groups, kRows, kLanes);
  std::string steps;
  for (const Schedule::Step& step : schedule.steps) {
    steps += step.group == nullptr                               ? '>'
             : schedule.buffers[step.outputs[0].buffer] == kRows ? 'R'
                                                                 : 'L';
  }
  EXPECT_EQ(steps, ">LL>R>L");
}

TEST(MemoryPass, OnlyTheLastReaderOfAValueOverwritesItsGradient) {
  GraphBuilder g(Shape{2, 3, 3});
  const int shared = g.Conv("a", GraphBuilder::kInput, 2, {});
  const int left = g.Conv("b", shared, 2, {});
  const Model model = g.Finish(g.Concat({left, g.Conv("c", shared, 2, {})})).value();
  const std::vector<Group> groups = GroupsOf(model);
  Arena arena;
  const Memory memory = AssignMemory(model, AssignLayouts(model, groups, kRows, kLanes), arena);
  const Tensor& first = memory.steps.at(2).inputs.at(0);
  const Tensor& last = memory.steps.at(3).inputs.at(0);
  EXPECT_EQ(memory.steps[1].inputs[0].gradient, nullptr) << "nothing is learned before the input";
  ASSERT_NE(first.gradient, nullptr);
  EXPECT_EQ(first.gradient, last.gradient);
  EXPECT_TRUE(first.accumulate);
  EXPECT_FALSE(last.accumulate);
}

}  // namespace
}  // namespace podring
