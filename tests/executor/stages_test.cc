// Every tuned stage against LibTorch on random shapes. CTest runs this at each PODRING_MAX_ISA.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <set>

#include "executor/engine/ops/conv/geometry.h"
#include "models/graph/builder.h"
#include "models/graph/calls.h"
#include "tests/executor/stage_bench.h"

namespace podring {
namespace {

using Bias = GraphBuilder::Bias;

constexpr int kInput = GraphBuilder::kInput;
constexpr int kOtherInput = 0;  // The result of a first layer, which ModelOf makes an input.
using Build = std::function<int(GraphBuilder&, const Shape&, Dice&)>;

// Fixes some of the weights and biases, and freezes some batch norms.
void FreezeSome(proto::Graph& graph, Dice& dice) {
  std::set<std::string> fixed;
  for (proto::Call& call : *graph.mutable_training()->mutable_calls()) {
    if (!IsOneOf(call, {"batch_norm"}) || dice.Between(0, 2) > 0) continue;
    SwitchToEvaluation(call);
    call.clear_mixes_samples();
    fixed.insert({call.module() + ".running_mean", call.module() + ".running_var"});
  }
  for (proto::Variable& variable : *graph.mutable_variables()) {
    if (fixed.contains(variable.name()) ||
        (variable.kind() == proto::Variable::TRAINED && dice.Between(0, 4) == 0)) {
      variable.set_kind(proto::Variable::FIXED);
    }
  }
}

// Of two inputs, which may have gradients.
Model ModelOf(const Shape& input, const Build& build, Dice& dice) {
  GraphBuilder g(input);
  g.Dropout(kInput, 0);
  const int built = build(g, input, dice);
  const auto flat = [&](int x) { return g.Reshape(x, {g.shape(x).size(), 1, 1}); };
  // If the inputs are read again, the layers must add to their gradients.
  const bool accumulate = dice.Toss();
  const int all = g.Concat({flat(built), flat(kInput), flat(kOtherInput)});
  proto::Graph graph = g.Finish(all).value().graph();
  *graph.add_inputs() = g.value(kOtherInput);
  graph.mutable_inputs(1)->set_name("other");
  for (proto::Value& given : *graph.mutable_inputs())
    given.set_requires_grad(dice.Between(0, 3) > 0);
  for (proto::Function* function : {graph.mutable_training(), graph.mutable_prediction()}) {
    auto& calls = *function->mutable_calls();
    calls.erase(calls.begin());
    if (accumulate) continue;
    while (calls.rbegin()->results(0).id() != built) calls.RemoveLast();
    *function->mutable_outputs(0) = g.value(built);
  }
  FreezeSome(graph, dice);
  return Model::Create(graph, dice.Between(0, 4) > 0 ? Model::Purpose::kTraining
                                                     : Model::Purpose::kPrediction)
      .value();
}

// Tries `build` on inputs of up to the size of `largest`.
KernelCounts CheckStage(int cases, const Shape& largest, const Build& build,
                        int most_samples = 40) {
  PinLibraries(BestIsa().value());
  KernelCounts counts;
  for (int seed = 0; seed < cases && !testing::Test::HasFailure(); ++seed) {
    Dice dice(seed);
    const Shape input = {.channels = dice.Between(1, largest.channels),
                         .height = dice.Between(1, largest.height),
                         .width = dice.Between(1, largest.width)};
    const int capacity = dice.Between(1, most_samples);
    const Case test = {.model = ModelOf(input, build, dice),
                       .capacity = capacity,
                       .samples = dice.Toss() ? capacity : dice.Between(1, capacity),
                       .parts = dice.Between(1, 3),
                       .replicas = dice.Between(1, 3),
                       .seed = static_cast<uint64_t>(seed)};
    SCOPED_TRACE(testing::Message() << "seed " << seed << ", " << test.samples << " of " << capacity
                                    << " samples: " << test.model.graph().ShortDebugString());
    Bench tuned(test, proto::TrainingSpec::AUTO);
    tuned.Count(counts);
    ExpectClose(tuned.Run(), Bench(test, proto::TrainingSpec::TORCH).Run());
  }
  return counts;
}

// One that fits `input`.
Window RandomWindow(const Shape& input, int largest, Dice& dice) {
  const int size = dice.Between(1, largest);
  const int padding = dice.Between(0, size / 2);
  const int fitting = std::min(size, std::min(input.height, input.width) + 2 * padding);
  return {.size = fitting, .stride = dice.Between(1, 3), .padding = std::min(padding, fitting / 2)};
}

TEST(TunedStage, Convolution) {
  CheckStage(150, {20, 19, 19}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
    Window window = RandomWindow(input, 7, dice);
    if (dice.Toss()) window.stride = 1;
    if (dice.Between(0, 5) == 0) window.padding += window.size;  // Some windows see only padding.
    const int channels = dice.Between(1, 20);
    return g.Conv("conv", kInput, channels, window, Bias{dice.Toss()});
  });
}

TEST(TunedStage, GroupedConvolution) {
  CheckStage(50, {48, 9, 9}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
    const int groups = std::gcd(input.channels, dice.Toss() ? 2 : 12);
    const int channels = groups * dice.Between(1, 14);
    const Window window = RandomWindow(input, 5, dice);
    return g.Conv("conv", kInput, channels, window, Bias{dice.Toss()}, groups);
  });
}

TEST(TunedStage, Wide3x3Convolution) {
  KernelCounts counts =
      CheckStage(60, {70, 15, 15}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
        const int channels = dice.Between(8, 70);
        const int padding = dice.Between(std::min(input.height, input.width) < 3 ? 1 : 0, 2);
        return g.Conv("conv", kInput, channels, {.size = 3, .padding = padding}, Bias{dice.Toss()});
      });
  EXPECT_GE(counts["Winograd 2x2 convolution"], 3);
  EXPECT_GE(counts["Winograd 4x4 convolution"], 15);
}

// The weights outgrow the cache, and many taps see only padding.
TEST(TunedStage, ConvolutionOnTinyMaps) {
  KernelCounts counts =
      CheckStage(40, {330, 3, 3}, [](GraphBuilder& g, const Shape& /*input*/, Dice& dice) {
        const int padding = std::min(dice.Between(0, 3), dice.Between(1, 2));
        const Window window = {
            .size = 2 * padding + 1, .stride = dice.Between(1, 2), .padding = padding};
        const int channels = dice.Between(1, 150);
        return g.Conv("conv", kInput, channels, window, Bias{dice.Toss()});
      });
  EXPECT_GE(counts["direct convolution, cropped filters"], 5);
}

TEST(TunedStage, DepthwiseConvolution) {
  CheckStage(80, {20, 12, 12}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
    Window window = RandomWindow(input, tuned::kMaxDepthwiseWindow, dice);
    if (dice.Between(0, 5) == 0) window.padding += window.size;
    return g.Conv("conv", kInput, input.channels, window, Bias{dice.Toss()}, input.channels);
  });
}

TEST(TunedStage, ConvolutionWithPooling) {
  KernelCounts counts =
      CheckStage(100, {40, 19, 19}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
        Window window = RandomWindow(input, 7, dice);
        if (dice.Toss()) window.stride = 1;
        window.padding +=
            window.stride * dice.Between(std::min(input.height, input.width) < 10 ? 1 : 0, 1);
        // Too few for Winograd's 4x4 tiles, whose rounding would choose among ties.
        const int channels = dice.Between(1, window.size == 3 && window.stride == 1 ? 2 : 40);
        const int convolved = g.Conv("conv", kInput, channels, window, Bias{dice.Toss()});
        return g.MaxPool(dice.Toss() ? g.Relu(convolved) : convolved, {.size = 2, .stride = 2});
      });
  EXPECT_GE(counts["direct convolution, pooled, sparse gradient"], 40);
}

TEST(TunedStage, DepthwiseConvolutionWithPooling) {
  KernelCounts counts =
      CheckStage(20, {2, 12, 12}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
        const Window window = {.size = dice.Between(3, 5), .padding = 3};
        const int twice = g.Concat({kInput, kInput});
        return g.MaxPool(g.Conv("conv", twice, 2 * input.channels, window, Bias{dice.Toss()},
                                2 * input.channels),
                         {.size = 2, .stride = 2});
      });
  EXPECT_EQ(counts["depthwise convolution"], 20);
}

TEST(TunedStage, Linear) {
  KernelCounts counts =
      CheckStage(100, {60, 6, 6}, [](GraphBuilder& g, const Shape& /*input*/, Dice& dice) {
        const int features = dice.Between(1, 300);
        const int output = g.Linear("fc", kInput, features, Bias{dice.Toss()});
        return dice.Toss() ? g.Relu(output) : output;
      });
  EXPECT_GE(counts["oneDNN matmul, factored gradient"], 10);
  EXPECT_GE(counts["vector matmul, factored gradient"], 3);
  EXPECT_GE(counts["vector matmul"], 10);
}

TEST(TunedStage, WideLinear) {
  CheckStage(6, {4, 2, 2}, [](GraphBuilder& g, const Shape& /*input*/, Dice& dice) {
    const int wide = g.Linear("wide", kInput, dice.Between(900, 1100));
    return g.Linear("fc", wide, dice.Between(600, 700), Bias{dice.Toss()});
  });
}

TEST(TunedStage, LinearOnLargeBatches) {
  const auto build = [](GraphBuilder& g, const Shape& /*input*/, Dice& dice) {
    const int pooled = g.GlobalAveragePool(kInput);
    const int wide = g.Linear("wide", pooled, 16 * dice.Between(1, 20), Bias{false});
    return g.Relu(g.Linear("fc", wide, dice.Between(1, 200), Bias{dice.Toss()}));
  };
  KernelCounts counts = CheckStage(30, {9, 1, 1}, build, /*most_samples=*/200);
  EXPECT_GE(counts["oneDNN matmul, sparse gradient"] + counts["vector matmul, sparse gradient"], 5);
}

// ReLU, or any other kind.
int RandomActivation(GraphBuilder& g, int x, Dice& dice) {
  if (dice.Between(0, 2) == 0) return g.Relu(x);
  const double low = dice.Between(-4, 2) / 4.0;
  const double high = dice.Between(3, 8) / 4.0;
  const std::vector<std::pair<std::string, std::vector<proto::Argument>>> kinds = {
      {"hardtanh", {RealArg("min_val", low), RealArg("max_val", high)}},
      {"leaky_relu", {RealArg("negative_slope", low)}},
      {"gelu", {TextArg("approximate", "none")}},
      {"gelu", {TextArg("approximate", "tanh")}},
      {"relu6", {}},
      {"hardsigmoid", {}},
      {"hardswish", {}},
      {"sigmoid", {}},
      {"silu", {}},
      {"tanh", {}}};
  const auto& [op, settings] = kinds[dice.Between(0, static_cast<int>(kinds.size()) - 1)];
  return g.Elementwise(op, x, settings);
}

// Doubling lands exactly on kinks, and then passes what exp can take.
TEST(TunedStage, Activation) {
  CheckStage(60, {20, 5, 5}, [](GraphBuilder& g, const Shape& /*input*/, Dice& dice) {
    int x = kInput;
    for (int doublings = dice.Between(0, 7); doublings > 0; --doublings) x = g.Add(x, x);
    return RandomActivation(g, x, dice);
  });
}

// Each subset of batch norm, add, activation and max pool.
int RandomChain(GraphBuilder& g, const Shape& input, Dice& dice) {
  const int parts = dice.Between(1, 15);
  int x = kInput;
  if ((parts & 1) != 0) x = g.BatchNorm("bn", x);
  if ((parts & 2) != 0) x = dice.Toss() ? g.Add(x, kOtherInput) : g.Add(kOtherInput, x);
  if ((parts & 8) == 0) return (parts & 4) != 0 ? RandomActivation(g, x, dice) : x;
  // Rounding would choose among the near ties that a flat stretch of another activation makes.
  if ((parts & 4) != 0) x = (parts & 1) != 0 ? g.Relu(x) : RandomActivation(g, x, dice);
  const bool halve = std::min(input.height, input.width) > 1 && dice.Toss();
  return g.MaxPool(x, halve ? Window{2, 2} : RandomWindow(input, 4, dice));
}

TEST(TunedStage, ChainOnImages) { CheckStage(250, {6, 12, 12}, RandomChain); }

TEST(TunedStage, ChainOnFeatures) { CheckStage(60, {50, 1, 1}, RandomChain); }

// Values keep their shape, and any may be read again by later layers.
TEST(TunedStage, BranchingGraphs) {
  CheckStage(150, {6, 4, 4}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
    std::vector<int> values = {kOtherInput, kInput};
    for (int layers = dice.Between(1, 5); layers > 0; --layers) {
      const int x = values.back();
      const int other = values[dice.Between(0, static_cast<int>(values.size()) - 1)];
      const std::string name = "layer" + std::to_string(layers);
      const std::vector<std::function<int()>> choices = {
          [&] { return g.Add(x, other); },
          [&] { return g.Add(other, x); },
          [&] { return RandomActivation(g, x, dice); },
          [&] { return g.BatchNorm(name, x); },
          [&] { return g.Conv(name, x, input.channels, {}); },
          [&] { return g.ScaleChannels(x, g.GlobalAveragePool(other)); },
          [&] {
            return g.Reshape(g.Linear(name, x, static_cast<int>(input.size())),
                             {input.channels, input.height, input.width});
          }};
      values.push_back(choices[dice.Between(0, static_cast<int>(choices.size()) - 1)]());
    }
    return values.back();
  });
}

TEST(TunedStage, TransposedConvolution) {
  CheckStage(80, {20, 8, 8}, [](GraphBuilder& g, const Shape& /*input*/, Dice& dice) {
    Window window = {.size = dice.Between(1, 5), .stride = dice.Between(1, 3)};
    window.padding = dice.Between(0, (window.size - 1) / 2);
    const int output_padding = dice.Between(0, window.stride - 1);
    const int channels = dice.Between(1, 20);
    return g.TransposedConv("up", kInput, channels, window, output_padding, Bias{dice.Toss()});
  });
}

TEST(TunedStage, GroupNorm) {
  CheckStage(60, {24, 6, 6}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
    return g.GroupNorm("norm", kInput, std::gcd(input.channels, dice.Between(1, 24)), 0.01);
  });
}

TEST(TunedStage, Concatenation) {
  CheckStage(40, {9, 4, 4}, [](GraphBuilder& g, const Shape& /*input*/, Dice& dice) {
    const int wider = g.Conv("conv", kInput, dice.Between(1, 9), {});
    const auto any = [&] { return std::array{kInput, kOtherInput, wider}.at(dice.Between(0, 2)); };
    std::vector<int> parts = {any(), wider};
    for (int more = dice.Between(0, 2); more > 0; --more) parts.push_back(any());
    return g.Concat(parts);
  });
}

TEST(TunedStage, AveragePool) {
  CheckStage(60, {8, 10, 10}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
    const bool halve = std::min(input.height, input.width) > 1 && dice.Toss();
    const Window window = halve ? Window{2, 2} : RandomWindow(input, 5, dice);
    return g.AveragePool(kInput, window, /*counts_padding=*/dice.Toss());
  });
}

TEST(TunedStage, GlobalAveragePool) {
  CheckStage(30, {20, 9, 9}, [](GraphBuilder& g, const Shape& /*input*/, Dice& /*dice*/) {
    return g.GlobalAveragePool(kInput);
  });
}

TEST(TunedStage, Dropout) {
  CheckStage(30, {20, 5, 5}, [](GraphBuilder& g, const Shape& /*input*/, Dice& dice) {
    return g.Dropout(kInput, dice.Between(0, 9) / 10.0);
  });
}

}  // namespace
}  // namespace podring
