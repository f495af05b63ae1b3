// Runs a pass of a model on each engine, from seeded values.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "executor/engine/isa.h"
#include "executor/engine/passes/plan.h"

namespace podring {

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

struct Case {
  Model model;
  int capacity;
  int samples;
  int parts;
  int replicas;  // The last is run, and the others have no samples.
  uint64_t seed;
  proto::TrainingSpec::Precision precision = proto::TrainingSpec::FLOAT32;
  float weight_scale = 1;  // Smaller weights keep a deep model from saturating.
};

inline constexpr int kMostInteger = 6;  // Of an input of integers, which are from 0.
inline constexpr float kStale = 1234.5F;

// How often each tuned kernel was tried.
using KernelCounts = std::map<std::string, int>;

// A plan of the model on one engine.
class Bench {
 public:
  Bench(const Case& test, proto::TrainingSpec::Engine engine)
      : test_(test),
        tuned_(engine != proto::TrainingSpec::TORCH),
        workers_({.parts = test.parts, .threads = std::min(test.parts, 2)}),
        plan_(Plan::Create(test.model,
                           {.engine = engine,
                            .precision = test.precision,
                            .isa = BestIsa().value(),
                            .capacity = test.capacity,
                            .replicas = test.replicas},
                           arena_, workers_)
                  .value()) {}

  void Count(KernelCounts& counts) const {
    for (const Plan::Step& step : plan_.steps()) {
      EXPECT_FALSE(step.stage->kernel().starts_with("LibTorch")) << step.layers;
      ++counts[step.stage->kernel()];
    }
  }

  // A full batch of other values leaves the memory as an earlier pass would.
  Results Run() {
    if (tuned_) RunPass(test_.seed + 1, test_.capacity);
    return RunPass(test_.seed, test_.samples);
  }

 private:
  Results RunPass(uint64_t seed, int samples) {
    const Model& model = test_.model;
    Dice dice(seed);
    const std::span<float> state = arena_.Allocate(model.state_size());
    std::ranges::transform(dice.Values(model.state_size()), state.begin(),
                           [&](float x) { return x * test_.weight_scale; });
    for (const Variable& variable : model.variables()) {
      for (int64_t i = variable.range.begin; i < variable.range.end; ++i) {
        if (variable.name.ends_with("running_var")) state[i] = std::abs(state[i]) + 0.1F;
        // Off the grid, where a value equal to it would reach a kink by two different roundings.
        if (variable.name.ends_with("running_mean")) state[i] += 0.0137F;
      }
    }
    const std::span<float> update = arena_.Allocate(model.state_size());
    std::ranges::fill(update, kStale);
    const Pass pass = {.state = state.data(),
                       .update = model.training() ? update.data() : nullptr,
                       .replica = test_.replicas - 1,
                       .samples = samples,
                       .dropout = RandomKey(seed, RandomUse::kDropout)};
    for (const Tensor& input : plan_.given()) {
      if (input.type.dtype == DType::kFloat32) Fill(input, input.values(), samples, dice);
      if (input.type.dtype != DType::kInt64) continue;
      std::generate_n(static_cast<int64_t*>(input.data), samples * input.type.size(),
                      [&] { return dice.Between(0, kMostInteger); });
    }
    Stopwatch stopwatch;
    EXPECT_EQ(plan_.Forward(pass, stopwatch), absl::OkStatus());
    const Tensor& output = plan_.outputs().front();
    Results results = {{"output", Unpack(output, output.values(), samples)}};
    if (!model.training()) return results;

    if (output.gradient != nullptr) Fill(output, output.gradient, samples, dice);
    EXPECT_EQ(plan_.Backward(pass, stopwatch, [](int64_t /*complete*/) {}), absl::OkStatus());
    for (int i = 0; const Tensor& input : plan_.given()) {
      results["gradient " + std::to_string(i++)] = Unpack(input, input.gradient, samples);
    }
    const Floats expanded = Expanded(pass);
    for (const Variable& variable : model.variables()) {
      if (!variable.in_state) continue;
      // The padding counts towards the gradient's norm.
      for (int64_t i = variable.range.end; tuned_ && i % kStateAlignment != 0; ++i) {
        EXPECT_TRUE(expanded[i] == kStale || expanded[i] == 0)
            << expanded[i] << " after " << variable.name;
      }
      Floats values(expanded.begin() + variable.range.begin, expanded.begin() + variable.range.end);
      if (variable.kind != proto::Variable::FIXED) {
        results[variable.name] = std::move(values);
      } else if (tuned_) {
        EXPECT_EQ(values, Floats(values.size(), kStale)) << variable.name << " is fixed";
      }
    }
    return results;
  }

  // The pass's update, with its factored gradients multiplied out.
  Floats Expanded(const Pass& pass) {
    Floats update(pass.update, pass.update + test_.model.state_size());
    for (const auto& [range, source, bf16] : plan_.written()) {
      if (source && source != pass.replica)
        std::fill_n(pass.update + range.begin, range.size(), 0.0F);
    }
    plan_.Gradients(pass.update, {[&](Range range, const float* gradient) {
                      std::copy_n(gradient, range.size(), &update[range.begin]);
                    }});
    return update;
  }

  static void Fill(const Tensor& tensor, float* memory, int samples, Dice& dice) {
    const int64_t size = tensor.shape.size();
    std::fill_n(memory, size * tensor.layout.capacity(), 0.0F);
    for (int sample = 0; sample < samples; ++sample) {
      float* first = memory + tensor.layout.Offset(tensor.shape, sample);
      for (int64_t i = 0; const float x : dice.Values(size)) first[i++ * tensor.layout.lanes] = x;
    }
  }

  static Floats Unpack(const Tensor& tensor, const float* memory, int samples) {
    const Layout layout = tensor.layout;
    Floats plain;
    for (int sample = 0; memory != nullptr && sample < layout.capacity(); ++sample) {
      for (int64_t i = 0; i < tensor.shape.size(); ++i) {
        const float x = memory[layout.Offset(tensor.shape, sample) + i * layout.lanes];
        if (sample < samples) {
          plain.push_back(x);
        } else if (!layout.row_major() && !std::isfinite(x)) {
          ADD_FAILURE() << "the idle lane " << sample << " holds " << x;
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
  Plan plan_;
};

inline void ExpectClose(const Results& tuned, const Results& reference, float tolerance = 1e-4F) {
  for (const auto& [name, expected] : reference) {
    const Floats& actual = tuned.at(name);
    ASSERT_EQ(actual.size(), expected.size()) << name;
    float scale = 1;
    for (const float x : expected) scale = std::max(scale, std::abs(x));
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_NEAR(actual[i], expected[i], tolerance * scale) << name << "[" << i << "]";
    }
  }
}

}  // namespace podring
