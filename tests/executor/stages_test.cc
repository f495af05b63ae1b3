// Every tuned stage against LibTorch on random shapes. CTest runs this at each PODRING_MAX_ISA.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <random>
#include <ranges>

#include "executor/engine/isa.h"
#include "executor/engine/passes/backends.h"
#include "models/graph/builder.h"

namespace podring {
namespace {

using Bias = GraphBuilder::Bias;
using Floats = std::vector<float>;
using Results = std::map<std::string, Floats>;

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  int Between(int low, int high) { return low + static_cast<int>(engine_() % (high - low + 1)); }
  bool Toss() { return Between(0, 1) == 1; }

  // On a coarse grid, so that pooling meets exact ties and nothing lies within rounding of a kink.
  Floats Values(int64_t count) {
    Floats values(count);
    std::ranges::generate(values, [&] { return static_cast<float>(Between(-24, 24)) / 16; });
    return values;
  }

 private:
  std::mt19937_64 engine_;
};

// Values 0 and 1 are the inputs of the nodes under test, which follow node 0.
constexpr int kOtherInput = 1;
using Build = std::function<int(GraphBuilder&, const Shape&, Dice&)>;

struct Case {
  Model model;
  int output;
  int capacity;
  int samples;
  int parts;
  int replicas;  // The last is run, and the others have no samples.
  bool training;
  bool accumulate;
  std::array<bool, 2> input_has_gradient;
  uint64_t seed;
  proto::TrainingSpec::Precision precision;
};

constexpr float kStale = 1234.5F;

// How often each tuned kernel was tried.
using KernelCounts = std::map<std::string, int>;

// The nodes under test on one backend, with each value in a tensor of its own.
class Bench {
 public:
  Bench(const Case& test, proto::TrainingSpec::Engine engine)
      : test_(test),
        tuned_(engine != proto::TrainingSpec::TORCH),
        workers_({.parts = test.parts, .threads = std::min(test.parts, 2)}),
        backend_(MakeBackend({.engine = engine,
                              .precision = test.precision,
                              .isa = BestIsa().value(),
                              .capacity = test.capacity})
                     .value()) {
    for (int value = 0; value <= test.output; ++value) {
      const int64_t floats = test.model.shape(value).size() * backend_->layout().capacity();
      tensors_.push_back({.shape = test.model.shape(value),
                          .values = Stale(floats),
                          .gradient = HasGradient(value) ? Stale(floats) : nullptr,
                          .accumulate = value <= kOtherInput && test.accumulate});
    }
    AddStages(kOtherInput);
  }

  void Count(KernelCounts& counts) const {
    for (const Step& step : steps_) ++counts[step.stage->kernel()];
  }

  Results Run() {
    Dice dice(test_.seed);
    Floats state = dice.Values(test_.model.state_size());
    for (const Variable& variable : test_.model.variables()) {
      for (int64_t i = variable.range.begin; i < variable.range.end; ++i) {
        if (variable.name.ends_with("running_var")) state[i] = std::abs(state[i]) + 0.1F;
        // Off the grid, where a value equal to it would reach a kink by two different roundings.
        if (variable.name.ends_with("running_mean")) state[i] += 0.0137F;
      }
    }
    const std::vector<int32_t> labels(test_.samples);
    const Pass pass = {.state = state.data(),
                       .update = test_.training ? Stale(std::ssize(state)) : nullptr,
                       .replica = test_.replicas - 1,
                       .labels = labels,
                       .dropout = RandomKey(test_.seed, RandomUse::kDropout),
                       .scratch = Stale(scratch_floats_)};
    for (const int value : {0, kOtherInput, test_.output}) {
      const Tensor& tensor = tensors_[value];
      for (float* target : {tensor.values, tensor.gradient}) {
        if (target == nullptr) continue;
        backend_->Pack(dice.Values(test_.samples * tensor.shape.size()),
                       {.shape = tensor.shape, .values = target});
      }
    }

    for (const Step& step : steps_) step.stage->Forward(pass);
    Results results = {{"output", Unpack(test_.output, &Tensor::values)}};
    if (!test_.training) return results;
    for (const Step& step : std::views::reverse(steps_)) {
      if (step.has_backward) step.stage->Backward(pass);
    }
    results["input gradient"] = Unpack(0, &Tensor::gradient);
    results["other input's gradient"] = Unpack(kOtherInput, &Tensor::gradient);
    const Floats update = Expanded(pass);
    for (int node = kOtherInput; node < test_.output; ++node) {
      for (const Variable* variable : test_.model.VariablesOf(node)) {
        // The padding counts towards the gradient's norm.
        for (int64_t i = variable->range.end; tuned_ && i % kStateAlignment != 0; ++i) {
          EXPECT_TRUE(update[i] == kStale || update[i] == 0)
              << update[i] << " after " << variable->name;
        }
        Floats values(update.begin() + variable->range.begin, update.begin() + variable->range.end);
        if (variable->kind != proto::Variable::FIXED) {
          results[variable->name] = std::move(values);
        } else if (tuned_) {
          EXPECT_EQ(values, Floats(values.size(), kStale)) << variable->name << " is fixed";
        }
      }
    }
    return results;
  }

 private:
  struct Step {
    std::unique_ptr<Stage> stage;
    bool has_backward;
  };

  // Memory as an earlier pass might have left it.
  float* Stale(int64_t floats) {
    const std::span<float> memory = arena_.Allocate(floats);
    std::ranges::fill(memory, kStale);
    return memory.data();
  }

  bool HasGradient(int value) const {
    if (value <= kOtherInput) return test_.input_has_gradient.at(value);
    return std::ranges::any_of(test_.model.VariablesOf(value - 1), &Variable::trained) ||
           std::ranges::any_of(test_.model.node(value - 1).inputs(),
                               [&](int input) { return tensors_[input].gradient != nullptr; });
  }

  // From the last to the one at `first`: only a value's last reader overwrites its gradient.
  void AddStages(int first) {
    const Range nodes = backend_->Fuse(test_.model, first);
    if (nodes.end < test_.output) AddStages(static_cast<int>(nodes.end));
    // As in a plan.
    if (const int value = test_.model.node(first).inputs(0);
        value > kOtherInput && tensors_[value].gradient != nullptr &&
        test_.model.readers(value) == 1 &&
        backend_->WritesGradientInPlace(test_.model.node(first))) {
      tensors_[value].gradient = tensors_[value].values;
    }
    StageContext context = {.model = test_.model,
                            .nodes = nodes,
                            .output = tensors_[nodes.end],
                            .layout = backend_->layout(),
                            .replicas = test_.replicas,
                            .arena = arena_,
                            .workers = workers_};
    for (auto node = static_cast<int>(nodes.end) - 1; node >= first; --node) {
      for (const int value : std::views::reverse(test_.model.node(node).inputs())) {
        if (value > first) continue;
        context.inputs.insert(context.inputs.begin(), tensors_[value]);
        tensors_[value].accumulate = true;
      }
    }
    steps_.insert(steps_.begin(), {.stage = backend_->MakeStage(context),
                                   .has_backward = context.output.gradient != nullptr});
    scratch_floats_ = std::max(scratch_floats_, steps_.front().stage->scratch_floats());
  }

  // The pass's update, with its factored gradients multiplied out.
  Floats Expanded(const Pass& pass) const {
    Floats update(pass.update, pass.update + test_.model.state_size());
    for (const Step& step : steps_) {
      FactoredGradient* factored = step.stage->factored_gradient();
      if (factored == nullptr) continue;
      for (const auto& [range, source, bf16] : factored->factors()) {
        if (source && source != pass.replica)
          std::fill_n(pass.update + range.begin, range.size(), 0.0F);
      }
      factored->Expand(pass.update, {[&](Range range, const float* gradient) {
                         std::copy_n(gradient, range.size(), &update[range.begin]);
                       }});
    }
    return update;
  }

  Floats Unpack(int value, float* Tensor::* which) const {
    const Tensor& tensor = tensors_[value];
    const Layout layout = backend_->layout();
    Floats plain;
    if (tensor.*which == nullptr) return plain;
    for (int sample = 0; sample < layout.capacity(); ++sample) {
      for (int64_t i = 0; i < tensor.shape.size(); ++i) {
        const float x = (tensor.*which)[layout.Offset(tensor.shape, sample) + i * layout.lanes];
        if (sample < test_.samples) {
          plain.push_back(x);
        } else if (layout.lanes > 1 && (which == &Tensor::gradient ? x != 0 : !std::isfinite(x))) {
          ADD_FAILURE() << "the idle lane " << sample << " of value " << value << " holds " << x;
          return plain;
        }
      }
    }
    return plain;
  }

  const Case& test_;
  bool tuned_;
  Arena arena_;
  Workers workers_;
  std::unique_ptr<Backend> backend_;
  std::vector<Tensor> tensors_;
  std::vector<Step> steps_;
  int64_t scratch_floats_ = 0;
};

void ExpectClose(const Results& tuned, const Results& reference) {
  for (const auto& [name, expected] : reference) {
    const Floats& actual = tuned.at(name);
    ASSERT_EQ(actual.size(), expected.size()) << name;
    float scale = 1;
    for (const float x : expected) scale = std::max(scale, std::abs(x));
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_NEAR(actual[i], expected[i], 1e-4F * scale) << name << "[" << i << "]";
    }
  }
}

// Fixes some of the weights and biases, and freezes some batch norms.
Model PartlyFrozen(proto::Graph graph, Dice& dice) {
  graph = Model::Create(graph).value().graph();
  for (proto::Variable& variable : *graph.mutable_variables()) {
    if (variable.kind() == proto::Variable::TRAINED && dice.Between(0, 4) == 0) {
      variable.set_kind(proto::Variable::FIXED);
    }
  }
  for (proto::Node& node : *graph.mutable_nodes()) {
    if (!node.has_batch_norm() || dice.Between(0, 2) > 0) continue;
    node.mutable_batch_norm()->set_frozen(true);
    for (proto::Variable& variable : *graph.mutable_variables()) {
      if (variable.name().starts_with(node.name() + ".running"))
        variable.set_kind(proto::Variable::FIXED);
    }
  }
  return Model::Create(graph).value();
}

struct Trial {
  int most_samples = 40;
  proto::TrainingSpec::Precision precision = proto::TrainingSpec::FLOAT32;
};

// Tries `build` on inputs of up to the size of `largest`.
KernelCounts CheckStage(int cases, const Shape& largest, const Build& build, Trial trial = {}) {
  PinLibraries(BestIsa().value());
  KernelCounts counts;
  for (int seed = 0; seed < cases && !testing::Test::HasFailure(); ++seed) {
    Dice dice(seed);
    const Shape input = {.channels = dice.Between(1, largest.channels),
                         .height = dice.Between(1, largest.height),
                         .width = dice.Between(1, largest.width)};
    GraphBuilder graph(input);
    graph.Dropout(GraphBuilder::kInput, 0);
    const int output = build(graph, input, dice);
    // Never run: a model must use each value, and end in scores.
    const int score = graph.Conv("score", graph.GlobalAveragePool(output), 1, {});
    graph.Add(score, graph.Conv("other_score", graph.GlobalAveragePool(kOtherInput), 1, {}));

    const int capacity = dice.Between(1, trial.most_samples);
    const Case test = {.model = PartlyFrozen(graph.graph(), dice),
                       .output = output,
                       .capacity = capacity,
                       .samples = dice.Toss() ? capacity : dice.Between(1, capacity),
                       .parts = dice.Between(1, 3),
                       .replicas = dice.Between(1, 3),
                       .training = dice.Between(0, 4) > 0,
                       .accumulate = dice.Toss(),
                       .input_has_gradient = {dice.Between(0, 3) > 0, dice.Between(0, 3) > 0},
                       .seed = static_cast<uint64_t>(seed),
                       .precision = trial.precision};
    SCOPED_TRACE(testing::Message() << "seed " << seed << ", " << test.samples << " of " << capacity
                                    << " samples: " << test.model.graph().ShortDebugString());
    Bench tuned(test, proto::TrainingSpec::AUTO);
    tuned.Count(counts);
    ExpectClose(tuned.Run(), Bench(test, proto::TrainingSpec::TORCH).Run());
  }
  return counts;
}

// One that fits `input`.
GraphBuilder::Window RandomWindow(const Shape& input, int largest, Dice& dice) {
  const int size = dice.Between(1, largest);
  const int padding = dice.Between(0, size / 2);
  const int fitting = std::min(size, std::min(input.height, input.width) + 2 * padding);
  return {.size = fitting, .stride = dice.Between(1, 3), .padding = std::min(padding, fitting / 2)};
}

TEST(TunedStage, Convolution) {
  CheckStage(150, {20, 19, 19}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
    GraphBuilder::Window window = RandomWindow(input, 7, dice);
    if (dice.Toss()) window.stride = 1;
    if (dice.Between(0, 5) == 0) window.padding += window.size;  // Some windows see only padding.
    const int channels = dice.Between(1, 20);
    return g.Conv("conv", 0, channels, window, Bias{dice.Toss()});
  });
}

// Appends a convolution of the input, for the caller to make grouped or depthwise.
proto::Node::Conv& AppendConv(GraphBuilder& g, int channels, GraphBuilder::Window window,
                              Bias bias) {
  GraphBuilder dense({});
  dense.Conv("conv", 0, channels, window, bias);
  proto::Node& node = g.Append("conv", 0) = dense.graph().nodes(0);
  return *node.mutable_conv();
}

TEST(TunedStage, GroupedConvolution) {
  CheckStage(50, {48, 9, 9}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
    const int groups = std::gcd(input.channels, dice.Toss() ? 2 : 12);
    const int channels = groups * dice.Between(1, 14);
    const GraphBuilder::Window window = RandomWindow(input, 5, dice);
    AppendConv(g, channels, window, Bias{dice.Toss()}).set_groups(groups);
    return g.last_value();
  });
}

// The dice's values are exact in bf16, so one product must give float32's result.
TEST(TunedStage, Bf16Products) {
  const auto build = [](GraphBuilder& g, const Shape& input, Dice& dice) {
    const int channels = dice.Between(32, 150);
    const GraphBuilder::Window window = RandomWindow(input, 3, dice);
    const Bias bias{dice.Toss()};
    return dice.Between(0, 3) > 0 ? g.Conv("conv", 0, channels, window, bias)
                                  : g.Linear("fc", 0, channels, bias);
  };
  KernelCounts counts =
      CheckStage(40, {150, 7, 7}, build, {.precision = proto::TrainingSpec::BF16});
  EXPECT_GE(counts["oneDNN, bf16"] + counts["oneDNN, imitated bf16"], 5);
}

// The parts' gradients are summed in whole vectors, which reach past the last weight.
TEST(TunedStage, Bf16ProductsOfAnOddSize) {
  const auto build = [](GraphBuilder& g, const Shape& /*input*/, Dice& /*dice*/) {
    constexpr int kChannels = 33;
    proto::Node& copies = g.Append("copies", 0);
    for (int i = 1; i < kChannels; ++i) copies.add_inputs(0);
    copies.mutable_concat();
    return g.Conv("conv", g.last_value(), kChannels, {.size = 3, .padding = 2});
  };
  KernelCounts counts = CheckStage(10, {1, 6, 6}, build, {.precision = proto::TrainingSpec::BF16});
  EXPECT_GE(counts["oneDNN, bf16"] + counts["oneDNN, imitated bf16"], 5);
}

TEST(TunedStage, Wide3x3Convolution) {
  KernelCounts counts =
      CheckStage(60, {70, 15, 15}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
        const int channels = dice.Between(8, 70);
        const int padding = dice.Between(std::min(input.height, input.width) < 3 ? 1 : 0, 2);
        return g.Conv("conv", 0, channels, {.size = 3, .padding = padding}, Bias{dice.Toss()});
      });
  EXPECT_GE(counts["Winograd 2x2 convolution"], 3);
  EXPECT_GE(counts["Winograd 4x4 convolution"], 15);
}

// The weights outgrow the cache, and many taps see only padding.
TEST(TunedStage, ConvolutionOnTinyMaps) {
  KernelCounts counts =
      CheckStage(40, {330, 3, 3}, [](GraphBuilder& g, const Shape& /*input*/, Dice& dice) {
        const int padding = std::min(dice.Between(0, 3), dice.Between(1, 2));
        const GraphBuilder::Window window = {
            .size = 2 * padding + 1, .stride = dice.Between(1, 2), .padding = padding};
        const int channels = dice.Between(1, 150);
        return g.Conv("conv", 0, channels, window, Bias{dice.Toss()});
      });
  EXPECT_GE(counts["direct convolution, cropped filters"], 5);
}

TEST(TunedStage, DepthwiseConvolution) {
  CheckStage(80, {20, 12, 12}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
    GraphBuilder::Window window = RandomWindow(input, kMaxDepthwiseWindow, dice);
    if (dice.Between(0, 5) == 0) window.padding += window.size;
    AppendConv(g, input.channels, window, Bias{dice.Toss()}).set_depthwise(true);
    return g.last_value();
  });
}

TEST(TunedStage, ConvolutionWithPooling) {
  KernelCounts counts =
      CheckStage(100, {40, 19, 19}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
        GraphBuilder::Window window = RandomWindow(input, 7, dice);
        if (dice.Toss()) window.stride = 1;
        window.padding +=
            window.stride * dice.Between(std::min(input.height, input.width) < 10 ? 1 : 0, 1);
        // Too few for Winograd's 4x4 tiles, whose rounding would choose among ties.
        const int channels = dice.Between(1, window.size == 3 && window.stride == 1 ? 2 : 40);
        const int convolved = g.Conv("conv", 0, channels, window, Bias{dice.Toss()});
        return g.MaxPool(dice.Toss() ? g.Relu(convolved) : convolved, {.size = 2, .stride = 2});
      });
  EXPECT_GE(counts["direct convolution, pooled, sparse gradient"], 40);
}

TEST(TunedStage, DepthwiseConvolutionWithPooling) {
  KernelCounts counts =
      CheckStage(20, {2, 12, 12}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
        const GraphBuilder::Window window = {.size = dice.Between(3, 5), .padding = 3};
        AppendConv(g, input.channels, window, Bias{dice.Toss()}).set_depthwise(true);
        return g.MaxPool(g.last_value(), {.size = 2, .stride = 2});
      });
  EXPECT_EQ(counts["depthwise convolution"], 20);
}

TEST(TunedStage, Linear) {
  KernelCounts counts =
      CheckStage(100, {60, 6, 6}, [](GraphBuilder& g, const Shape& /*input*/, Dice& dice) {
        const int features = dice.Between(1, 300);
        const int output = g.Linear("fc", 0, features, Bias{dice.Toss()});
        return dice.Toss() ? g.Relu(output) : output;
      });
  EXPECT_GE(counts["oneDNN matmul, factored gradient"], 10);
  EXPECT_GE(counts["vector matmul, factored gradient"], 3);
  EXPECT_GE(counts["vector matmul"], 10);
}

TEST(TunedStage, WideLinear) {
  CheckStage(6, {4, 2, 2}, [](GraphBuilder& g, const Shape& /*input*/, Dice& dice) {
    const int wide = g.Linear("wide", 0, dice.Between(900, 1100));
    return g.Linear("fc", wide, dice.Between(600, 700), Bias{dice.Toss()});
  });
}

TEST(TunedStage, LinearOnLargeBatches) {
  const auto build = [](GraphBuilder& g, const Shape& /*input*/, Dice& dice) {
    const int pooled = g.GlobalAveragePool(0);
    const int wide = g.Linear("wide", pooled, 16 * dice.Between(1, 20), Bias{false});
    return g.Relu(g.Linear("fc", wide, dice.Between(1, 200), Bias{dice.Toss()}));
  };
  KernelCounts counts = CheckStage(30, {9, 1, 1}, build, {.most_samples = 200});
  EXPECT_GE(counts["oneDNN matmul, sparse gradient"] + counts["vector matmul, sparse gradient"], 5);
}

// ReLU, or any other kind.
int RandomActivation(GraphBuilder& g, int x, Dice& dice) {
  using Activation = proto::Node::Activation;
  if (dice.Between(0, 2) == 0) return g.Relu(x);
  Activation& activation = *g.Append("activation", x).mutable_activation();
  activation.set_kind(static_cast<Activation::Kind>(dice.Between(0, Activation::Kind_MAX)));
  activation.set_low(dice.Between(-4, 2) / 4.0);
  activation.set_high(dice.Between(3, 8) / 4.0);
  return g.last_value();
}

// Doubling lands exactly on kinks, and then passes what exp can take.
TEST(TunedStage, Activation) {
  CheckStage(60, {20, 5, 5}, [](GraphBuilder& g, const Shape& /*input*/, Dice& dice) {
    int x = 0;
    for (int doublings = dice.Between(0, 7); doublings > 0; --doublings) x = g.Add(x, x);
    return RandomActivation(g, x, dice);
  });
}

// Each subset of batch norm, add, activation and max pool.
int RandomChain(GraphBuilder& g, const Shape& input, Dice& dice) {
  const int parts = dice.Between(1, 15);
  int x = 0;
  if ((parts & 1) != 0) x = g.BatchNorm("bn", x);
  if ((parts & 2) != 0) x = dice.Toss() ? g.Add(x, kOtherInput) : g.Add(kOtherInput, x);
  if ((parts & 8) == 0) return (parts & 4) != 0 ? RandomActivation(g, x, dice) : x;
  // Rounding would choose among the near ties that a flat stretch of another activation makes.
  if ((parts & 4) != 0) x = (parts & 1) != 0 ? g.Relu(x) : RandomActivation(g, x, dice);
  const bool halve = std::min(input.height, input.width) > 1 && dice.Toss();
  return g.MaxPool(x, halve ? GraphBuilder::Window{2, 2} : RandomWindow(input, 4, dice));
}

TEST(TunedStage, ChainOnImages) { CheckStage(250, {6, 12, 12}, RandomChain); }

TEST(TunedStage, ChainOnFeatures) { CheckStage(60, {50, 1, 1}, RandomChain); }

int ScaleChannels(GraphBuilder& g, int x, int factors) {
  proto::Node& node = g.Append("scale", x);
  node.add_inputs(factors);
  node.mutable_scale_channels();
  return g.last_value();
}

int Reshape(GraphBuilder& g, int x, const Shape& shape) {
  *g.Append("reshape", x).mutable_reshape() = shape.ToProto();
  return g.last_value();
}

// Values keep their shape, and any may be read again by later nodes.
TEST(TunedStage, BranchingGraphs) {
  CheckStage(150, {6, 4, 4}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
    std::vector<int> values = {kOtherInput, 0};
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
          [&] { return ScaleChannels(g, x, g.GlobalAveragePool(other)); },
          [&] { return Reshape(g, g.Linear(name, x, static_cast<int>(input.size())), input); }};
      values.push_back(choices[dice.Between(0, static_cast<int>(choices.size()) - 1)]());
    }
    return values.back();
  });
}

TEST(TunedStage, TransposedConvolution) {
  CheckStage(80, {20, 8, 8}, [](GraphBuilder& g, const Shape& /*input*/, Dice& dice) {
    proto::Node& node = g.Append("up", 0);
    node.add_variables("up.weight");
    node.add_variables(dice.Toss() ? "up.bias" : "");
    proto::Node::TransposedConv& conv = *node.mutable_transposed_conv();
    proto::Window& window = *conv.mutable_window();
    window.set_size(dice.Between(1, 5));
    window.set_stride(dice.Between(1, 3));
    window.set_padding(dice.Between(0, (window.size() - 1) / 2));
    conv.set_output_padding(dice.Between(0, window.stride() - 1));
    conv.set_out_channels(dice.Between(1, 20));
    return g.last_value();
  });
}

TEST(TunedStage, GroupNorm) {
  CheckStage(60, {24, 6, 6}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
    proto::Node& node = g.Append("norm", 0);
    node.add_variables("norm.weight");
    node.add_variables("norm.bias");
    node.mutable_group_norm()->set_groups(std::gcd(input.channels, dice.Between(1, 24)));
    node.mutable_group_norm()->set_epsilon(0.01);
    return g.last_value();
  });
}

TEST(TunedStage, Concatenation) {
  CheckStage(40, {9, 4, 4}, [](GraphBuilder& g, const Shape& /*input*/, Dice& dice) {
    const int wider = g.Conv("conv", 0, dice.Between(1, 9), {});
    proto::Node& node = g.Append("concat", dice.Between(0, wider));
    node.add_inputs(wider);
    for (int more = dice.Between(0, 2); more > 0; --more) node.add_inputs(dice.Between(0, wider));
    node.mutable_concat();
    return g.last_value();
  });
}

TEST(TunedStage, AveragePool) {
  CheckStage(60, {8, 10, 10}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
    const bool halve = std::min(input.height, input.width) > 1 && dice.Toss();
    const GraphBuilder::Window window =
        halve ? GraphBuilder::Window{2, 2} : RandomWindow(input, 5, dice);
    proto::Node::AveragePool& pool = *g.Append("pool", 0).mutable_average_pool();
    pool.mutable_window()->set_size(window.size);
    pool.mutable_window()->set_stride(window.stride);
    pool.mutable_window()->set_padding(window.padding);
    pool.set_counts_padding(dice.Toss());
    return g.last_value();
  });
}

TEST(TunedStage, GlobalAveragePool) {
  CheckStage(30, {20, 9, 9}, [](GraphBuilder& g, const Shape& /*input*/, Dice& /*dice*/) {
    return g.GlobalAveragePool(0);
  });
}

TEST(TunedStage, Dropout) {
  CheckStage(30, {20, 5, 5}, [](GraphBuilder& g, const Shape& /*input*/, Dice& dice) {
    return g.Dropout(0, dice.Between(0, 9) / 10.0);
  });
}

}  // namespace
}  // namespace podring
