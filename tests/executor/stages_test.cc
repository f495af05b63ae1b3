// Every tuned stage against LibTorch on random shapes. CTest runs this at each PODRING_MAX_ISA.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <random>
#include <ranges>

#include "executor/engine/backends.h"
#include "executor/engine/isa.h"
#include "models/graph_builder.h"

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
  uint64_t seed;
};

int factored_cases = 0;
int fused_conv_cases = 0;

// The nodes under test on one backend, with each value in a tensor of its own.
class Bench {
 public:
  Bench(const Case& test, proto::TrainingSpec::Engine engine)
      : test_(test),
        workers_({.parts = test.parts, .threads = std::min(test.parts, 2)}),
        backend_(MakeBackend(engine, BestIsa().value(), test.capacity).value()) {
    for (int value = 0; value <= test.output; ++value) {
      const int64_t floats = test.model.shape(value).size() * backend_->layout().capacity();
      tensors_.push_back({.shape = test.model.shape(value),
                          .values = Stale(floats),
                          .gradient = Stale(floats),
                          .accumulate = value <= kOtherInput && test.accumulate});
    }
    for (int node = kOtherInput; node < test.output;) node = AddStage(node);
  }

  Results Run() {
    Dice dice(test_.seed);
    Floats state = dice.Values(test_.model.state_size());
    for (const Variable& variable : test_.model.variables()) {
      for (int64_t i = variable.range.begin; i < variable.range.end; ++i) {
        if (variable.name.ends_with("running_var")) state[i] = std::abs(state[i]) + 0.1F;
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
        backend_->Pack(dice.Values(test_.samples * tensor.shape.size()),
                       {.shape = tensor.shape, .values = target});
      }
    }

    for (const auto& stage : stages_) stage->Forward(pass);
    Results results = {{"output", Unpack(test_.output, &Tensor::values)}};
    if (!test_.training) return results;
    for (const auto& stage : std::views::reverse(stages_)) stage->Backward(pass);
    results["input gradient"] = Unpack(0, &Tensor::gradient);
    results["other input's gradient"] = Unpack(kOtherInput, &Tensor::gradient);
    Floats update(pass.update, pass.update + state.size());
    if (FactoredGradient* factored = stages_.front()->factored_gradient()) {
      ++factored_cases;
      for (const auto& [range, source] : factored->factors()) {
        if (source != pass.replica) std::fill_n(pass.update + range.begin, range.size(), 0.0F);
      }
      factored->Expand(pass.update, {[&](Range range, const float* gradient) {
                         std::copy_n(gradient, range.size(), &update[range.begin]);
                       }});
    }
    for (const Variable& variable : test_.model.variables()) {
      if (variable.node >= test_.output) continue;
      results[variable.name].assign(update.begin() + variable.range.begin,
                                    update.begin() + variable.range.end);
    }
    return results;
  }

 private:
  // Memory as an earlier pass might have left it.
  float* Stale(int64_t floats) {
    const std::span<float> memory = arena_.Allocate(floats);
    std::ranges::fill(memory, 1234.5F);
    return memory.data();
  }

  // Returns the next node.
  int AddStage(int first) {
    const Range nodes = backend_->Fuse(test_.model, first);
    if (test_.model.node(first).has_conv() && nodes.size() > 1) ++fused_conv_cases;
    Site site = {.model = test_.model,
                 .nodes = nodes,
                 .output = tensors_[nodes.end],
                 .layout = backend_->layout(),
                 .replicas = test_.replicas,
                 .arena = arena_,
                 .workers = workers_};
    for (int node = first; node < nodes.end; ++node) {
      for (const int value : test_.model.node(node).inputs()) {
        if (value <= first) site.inputs.push_back(tensors_[value]);
      }
    }
    stages_.push_back(backend_->MakeStage(site));
    scratch_floats_ = std::max(scratch_floats_, stages_.back()->scratch_floats());
    return static_cast<int>(nodes.end);
  }

  Floats Unpack(int value, float* Tensor::* which) const {
    const Tensor& tensor = tensors_[value];
    const Layout layout = backend_->layout();
    Floats plain;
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
  Arena arena_;
  Workers workers_;
  std::unique_ptr<Backend> backend_;
  std::vector<Tensor> tensors_;
  std::vector<std::unique_ptr<Stage>> stages_;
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

// Tries `build` on inputs of up to the size of `largest`.
void CheckStage(int cases, const Shape& largest, const Build& build) {
  PinLibraries(BestIsa().value());
  for (int seed = 0; seed < cases && !testing::Test::HasFailure(); ++seed) {
    Dice dice(seed);
    const Shape input = {.channels = dice.Between(1, largest.channels),
                         .height = dice.Between(1, largest.height),
                         .width = dice.Between(1, largest.width)};
    GraphBuilder graph(input);
    graph.Dropout(GraphBuilder::kInput, 0);
    const int output = build(graph, input, dice);
    // Never run: a model must use each value, and end in scores.
    const int score = graph.Conv("", graph.GlobalAveragePool(output), 1, {});
    graph.Add(score, graph.Conv("", graph.GlobalAveragePool(kOtherInput), 1, {}));

    const int capacity = dice.Between(1, 40);
    const Case test = {.model = Model::Create(graph.graph()).value(),
                       .output = output,
                       .capacity = capacity,
                       .samples = dice.Toss() ? capacity : dice.Between(1, capacity),
                       .parts = dice.Between(1, 3),
                       .replicas = dice.Between(1, 3),
                       .training = dice.Between(0, 4) > 0,
                       .accumulate = dice.Toss(),
                       .seed = static_cast<uint64_t>(seed)};
    SCOPED_TRACE(testing::Message() << "seed " << seed << ", " << test.samples << " of " << capacity
                                    << " samples: " << graph.graph().ShortDebugString());
    const Results tuned = Bench(test, proto::TrainingSpec::AUTO).Run();
    ExpectClose(tuned, Bench(test, proto::TrainingSpec::TORCH).Run());
  }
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

// Mostly by Winograd's method.
TEST(TunedStage, Wide3x3Convolution) {
  CheckStage(40, {70, 15, 15}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
    const int channels = dice.Between(8, 70);
    const int padding = dice.Between(std::min(input.height, input.width) < 3 ? 1 : 0, 2);
    return g.Conv("conv", 0, channels, {.size = 3, .padding = padding}, Bias{dice.Toss()});
  });
}

TEST(TunedStage, ConvolutionWithPooling) {
  CheckStage(100, {40, 19, 19}, [](GraphBuilder& g, const Shape& input, Dice& dice) {
    GraphBuilder::Window window = RandomWindow(input, 7, dice);
    if (dice.Toss()) window.stride = 1;
    window.padding +=
        window.stride * dice.Between(std::min(input.height, input.width) < 10 ? 1 : 0, 1);
    const int channels = dice.Between(1, 40);
    const int convolved = g.Conv("conv", 0, channels, window, Bias{dice.Toss()});
    return g.MaxPool(dice.Toss() ? g.Relu(convolved) : convolved, {.size = 2, .stride = 2});
  });
  EXPECT_GE(fused_conv_cases, 50);
}

TEST(TunedStage, Linear) {
  CheckStage(100, {60, 6, 6}, [](GraphBuilder& g, const Shape& /*input*/, Dice& dice) {
    const int features = dice.Between(1, 300);
    const int output = g.Linear("fc", 0, features, Bias{dice.Toss()});
    return dice.Toss() ? g.Relu(output) : output;
  });
  EXPECT_GE(factored_cases, 10);
}

// Each subset of batch norm, add, ReLU and max pool.
int RandomChain(GraphBuilder& g, const Shape& input, Dice& dice) {
  const int parts = dice.Between(1, 15);
  int x = 0;
  if ((parts & 1) != 0) x = g.BatchNorm("bn", x);
  if ((parts & 2) != 0) x = dice.Toss() ? g.Add(x, kOtherInput) : g.Add(kOtherInput, x);
  if ((parts & 4) != 0) x = g.Relu(x);
  if ((parts & 8) == 0) return x;
  const bool halve = std::min(input.height, input.width) > 1 && dice.Toss();
  return g.MaxPool(x, halve ? GraphBuilder::Window{2, 2} : RandomWindow(input, 4, dice));
}

TEST(TunedStage, ChainOnImages) { CheckStage(250, {6, 12, 12}, RandomChain); }

TEST(TunedStage, ChainOnFeatures) { CheckStage(60, {50, 1, 1}, RandomChain); }

TEST(TunedStage, AveragePool) {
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
