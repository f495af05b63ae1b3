// Checking graphs, the zoo, and initial weights.
#include "models/graph/model.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "models/graph/builder.h"
#include "models/graph/weights.h"
#include "models/zoo/zoo.h"
#include "tests/data/status_matchers.h"
#include "tests/models/floats.h"

namespace podring {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr Shape kFashion = {.channels = 1, .height = 28, .width = 28};
constexpr int kInput = GraphBuilder::kInput;

auto Refused(const std::string& cause) {
  return FailsWith(absl::StatusCode::kInvalidArgument, cause, "");
}

Model Zoo(std::string_view name) { return ZooModel(name, kFashion, 10).value(); }

std::vector<std::string> Names(const Model& model) {
  std::vector<std::string> names;
  for (const Variable& variable : model.variables()) names.push_back(variable.name);
  return names;
}

const Variable& Named(const Model& model, const std::string& name) {
  const auto found = std::ranges::find(model.variables(), name, &Variable::name);
  if (found == model.variables().end()) throw std::out_of_range(name);
  return *found;
}

std::vector<float> Values(const Weights& weights, const Variable& variable) {
  return FloatsOf(weights.state.Subcord(variable.range.begin * sizeof(float),
                                        variable.range.size() * sizeof(float)));
}

TEST(ModelTest, InfersShapesAndReaders) {
  GraphBuilder g(Shape{.channels = 3, .height = 9, .width = 12});
  const int conv = g.Conv("conv", kInput, 4, {.size = 3, .stride = 2, .padding = 1});
  const int pool = g.MaxPool(g.Add(conv, g.Relu(conv)), {.size = 2, .stride = 2});
  const Model model = g.Finish(g.Linear("fc", pool, 5)).value();
  EXPECT_EQ(g.shape(conv), (Shape{4, 5, 6}));
  EXPECT_EQ(g.shape(pool), (Shape{4, 2, 3}));
  EXPECT_EQ(model.readers(conv), 2);
  EXPECT_THAT(PredictionDims(model.graph()), ElementsAre(5));
  EXPECT_THAT(Named(model, "conv.weight").dims, ElementsAre(4, 3, 3, 3));
  EXPECT_THAT(Named(model, "fc.weight").dims, ElementsAre(5, 24));
}

TEST(ModelTest, RefusesMalformedGraphs) {
  const auto create = [](const std::function<void(GraphBuilder&)>& build) {
    GraphBuilder g(kFashion);
    build(g);
    const auto& calls = g.function().calls();
    return g.Finish(calls.empty() ? kInput : calls.rbegin()->results(0).id()).status();
  };
  using G = GraphBuilder;
  EXPECT_THAT(create([](G&) {}), Refused("no layer"));
  EXPECT_THAT(create([](G& g) { g.Linear("fc", kInput, 0); }), Refused("is empty"));
  EXPECT_THAT(create([](G& g) { g.Linear("b", g.Linear("a", kInput, 1 << 17), 1 << 17); }),
              Refused("parameters"));
  EXPECT_THAT(create([](G& g) { g.Conv("c", kInput, 1 << 20, {}); }), Refused("values a sample"));
  EXPECT_THAT(create([](G& g) { g.Conv("c", kInput, 1, {.size = 29}); }), Refused("is larger"));
  EXPECT_THAT(create([](G& g) { g.Conv("c", kInput, 1, {.stride = 0}); }), Refused("malformed"));
  EXPECT_THAT(create([](G& g) { g.MaxPool(kInput, {.padding = 1}); }), Refused("padding"));
  EXPECT_THAT(create([](G& g) { g.Dropout(kInput, 1); }), Refused("probability"));
  EXPECT_THAT(create([](G& g) { g.Dropout(kInput, NAN); }), Refused("probability"));
  EXPECT_THAT(create([](G& g) { g.Add(kInput, g.Linear("fc", kInput, 2)); }), Refused("it adds"));
  EXPECT_THAT(create([](G& g) {
                g.Relu(kInput);
                g.Linear("fc", kInput, 2);
              }),
              Refused("never used"));
}

TEST(ModelTest, StateIsAlignedDisjointAndCompletesInBackwardOrder) {
  for (const std::string_view name : ZooNames()) {
    const Model model = Zoo(name);
    std::vector<Range> ranges;
    for (const Variable& variable : model.variables()) {
      SCOPED_TRACE(variable.name);
      if (!variable.in_state) continue;
      const int call = variable.first_reader;
      const Range part = variable.trained() ? model.parameters() : model.buffers();
      EXPECT_TRUE(part.contains(variable.range.begin) && part.contains(variable.range.end - 1));
      EXPECT_EQ(variable.range.begin % kStateAlignment, 0);
      EXPECT_THAT(model.VariablesOf({&call, 1}), testing::Contains(&variable));
      for (const Variable& other : model.variables()) {
        if (!variable.trained() || !other.trained() || other.first_reader >= call) continue;
        EXPECT_LE(variable.range.end, other.range.begin) << other.name;
      }
      ranges.push_back(variable.range);
    }
    std::ranges::sort(ranges, {}, &Range::begin);
    for (size_t i = 1; i < ranges.size(); ++i) EXPECT_LE(ranges[i - 1].end, ranges[i].begin);
    EXPECT_EQ(RoundUp(ranges.back().end, kStateAlignment), model.state_size());
  }
}

TEST(ZooTest, HasPyTorchsParameterCounts) {
  const auto parameters = [](std::string_view name) {
    const Model model = Zoo(name);
    int64_t count = 0;
    for (const Variable& variable : model.variables()) {
      if (variable.trained()) count += variable.range.size();
    }
    return count;
  };
  EXPECT_THAT(ZooNames(), ElementsAre("lenet", "mlp", "cnn", "resnet20"));
  EXPECT_EQ(parameters("lenet"), 44'426);
  EXPECT_EQ(parameters("mlp"), 235'146);
  EXPECT_EQ(parameters("cnn"), 421'834);
  EXPECT_EQ(parameters("resnet20"), 272'186);
}

TEST(ZooTest, HasPyTorchsNames) {
  EXPECT_THAT(Names(Zoo("lenet")),
              ElementsAre("conv1.weight", "conv1.bias", "conv2.weight", "conv2.bias", "fc1.weight",
                          "fc1.bias", "fc2.weight", "fc2.bias", "fc3.weight", "fc3.bias"));
  EXPECT_THAT(Named(Zoo("cnn"), "bn2.running_var").dims, ElementsAre(64));
  const Model resnet = Zoo("resnet20");
  EXPECT_THAT(Named(resnet, "layer2.0.downsample.0.weight").dims, ElementsAre(32, 16, 1, 1));
  EXPECT_THAT(Named(resnet, "layer3.2.conv2.weight").dims, ElementsAre(64, 64, 3, 3));
  EXPECT_THAT(Named(resnet, "fc.weight").dims, ElementsAre(10, 64));
}

TEST(ZooTest, FitsTheDatasetOrSaysWhyNot) {
  for (const std::string_view name : ZooNames()) {
    EXPECT_THAT(PredictionDims(
                    ZooModel(name, {.channels = 3, .height = 17, .width = 40}, 7).value().graph()),
                ElementsAre(7));
  }
  EXPECT_THAT(ZooModel("lenet", {.channels = 1, .height = 8, .width = 8}, 10), Refused("conv2"));
  EXPECT_THAT(ZooModel("vgg", kFashion, 10), Refused("lenet, mlp, cnn, resnet20"));
}

TEST(InitialWeightsTest, DependOnTheSeedAlone) {
  const Model model = Zoo("lenet");
  EXPECT_EQ(InitialWeights(model, 1).state, InitialWeights(model, 1).state);
  EXPECT_NE(InitialWeights(model, 1).state, InitialWeights(model, 2).state);
}

TEST(InitialWeightsTest, LayersOfOneShapeDiffer) {
  const Model model = Zoo("resnet20");
  const Weights weights = InitialWeights(model, 1);
  EXPECT_NE(Values(weights, Named(model, "layer1.0.conv1.weight")),
            Values(weights, Named(model, "layer1.0.conv2.weight")));
}

TEST(InitialWeightsTest, FollowPyTorchsDistributions) {
  const Model model = Zoo("cnn");
  const Weights weights = InitialWeights(model, 1);
  const auto values = [&](const char* name) { return Values(weights, Named(model, name)); };

  const double bound = 1 / std::sqrt(32.0 * 3 * 3);
  const std::vector<float> kernel = values("conv2.weight");
  double mean = 0;
  double square = 0;
  for (const float value : kernel) {
    mean += value / bound / kernel.size();
    square += std::pow(value / bound, 2) / kernel.size();
  }
  EXPECT_NEAR(mean, 0, 0.02);
  EXPECT_NEAR(square, 1.0 / 3, 0.01);
  EXPECT_THAT(kernel, Each(testing::FloatNear(0, bound)));
  EXPECT_THAT(values("conv2.bias"), Each(testing::FloatNear(0, bound)));
  EXPECT_GT(std::ranges::max(values("conv2.bias")), bound / 2);

  EXPECT_THAT(values("bn1.weight"), Each(1.0F));
  EXPECT_THAT(values("bn1.bias"), Each(0.0F));
  EXPECT_THAT(values("bn1.running_mean"), Each(0.0F));
  EXPECT_THAT(values("bn1.running_var"), Each(1.0F));
  EXPECT_EQ(weights.counters.size(), 2);
}

}  // namespace
}  // namespace podring
