// Batch norm, residual add, an activation and max pool as one stage. It finishes one channel before
// it starts the next, so only a channel's first pass comes from memory and the rest from the cache.

#include <algorithm>
#include <cmath>
#include <optional>

#include "executor/engine/ops/activations.h"
#include "executor/engine/ops/tuned_stage.h"

namespace podring::tuned {
namespace {

using kernels::Activation;

// What a chain's calls ask for.
struct Links {
  struct Norm {
    double epsilon;
    double momentum;
    bool frozen;  // Whether it uses its running statistics in training too.
  };

  std::string Describe() const {
    std::string words;
    const auto say = [&](bool present, const char* word) {
      if (present) words.append(words.empty() ? "vector " : " + ").append(word);
    };
    say(norm.has_value(), norm && norm->frozen ? "frozen batch norm" : "batch norm");
    say(adds, "add");
    say(activation.kind != Activation::kIdentity, "activation");
    say(pool.has_value(), "max pool");
    return words;
  }

  std::optional<Norm> norm;
  bool adds = false;
  Activation activation;
  std::optional<kernels::Pooling> pool;
};

class ChainStage : public TunedStage {
 public:
  std::string kernel() const override { return links_.Describe(); }

 protected:
  ChainStage(const StageContext& context, const Links& links)
      : TunedStage(context),
        links_(links),
        residual_(links.adds ? context.inputs.back() : Tensor()) {}

  const float* ResidualAt(int64_t offset) const {
    return links_.adds ? residual_.values() + offset : nullptr;
  }

  Links links_;
  Tensor residual_;
};

// A chain with neither batch norm nor pooling, to which a batch is one long run of vectors.
class Elementwise final : public ChainStage {
 public:
  Elementwise(const StageContext& context, const Links& links) : ChainStage(context, links) {}

  void Forward(const Pass& /*pass*/) override {
    ForEachRun([&](const kernels::ActivateArgs& args, int64_t offset) {
      kernels_.activate(args, output_.values() + offset);
    });
  }

  void Backward(const Pass& /*pass*/) override {
    ForEachRun([&](const kernels::ActivateArgs& args, int64_t offset) {
      const auto sink = [&](const Tensor& tensor) {
        return kernels::Sink{
            .data = tensor.gradient != nullptr ? tensor.gradient + offset : nullptr,
            .accumulate = tensor.accumulate};
      };
      kernels_.activate_backward(args, output_.gradient + offset, sink(residual_), sink(input_));
    });
  }

 private:
  template <typename F>
  void ForEachRun(const F& work) const {
    Share(layout_.blocks * input_.shape.size(), [&](int /*part*/, Range vectors) {
      const int64_t offset = vectors.begin * layout_.lanes;
      work({.channel = {.length = vectors.size(), .blocks = 1, .samples = layout_.lanes},
            .x = input_.values() + offset,
            .residual = ResidualAt(offset),
            .activation = links_.activation},
           offset);
    });
  }
};

class Chain final : public ChainStage {
 public:
  Chain(const StageContext& context, const Links& links)
      : ChainStage(context, links),
        weight_(context, "weight"),
        bias_(context, "bias"),
        running_mean_(context, "running_mean"),
        running_variance_(context, "running_var") {
    if (links_.pool)
      winners_ = context.arena.Allocate<int32_t>(Plane(output_, layout_.blocks)).data();
    if (links_.norm) statistics_.resize(input_.shape.channels);
  }

  int64_t scratch_floats() const override { return workers_.parts() * channel_floats(); }

  void Forward(const Pass& pass) override {
    Share(input_.shape.channels, [&](int /*part*/, Range channels) {
      for (int64_t c = channels.begin; c < channels.end; ++c) ForwardChannel(pass, c);
    });
  }

  void Backward(const Pass& pass) override {
    Share(input_.shape.channels, [&](int part, Range channels) {
      float* scratch = pass.scratch + part * channel_floats();
      for (int64_t c = channels.begin; c < channels.end; ++c) BackwardChannel(pass, c, scratch);
    });
  }

 private:
  struct Statistics {
    float mean;
    double inverse_deviation;
  };

  int64_t length() const { return input_.shape.plane(); }
  int64_t channel_floats() const { return length() * layout_.capacity(); }
  const float* Input(int block, int64_t c) const {
    return input_.values() + Plane(input_, block, c);
  }

  kernels::Affine AffineOf(const Pass& pass, int64_t c) const {
    if (!links_.norm) return {};
    const auto [mean, inverse_deviation] = statistics_[c];
    return {.center = mean,
            .scale = static_cast<float>(weight_.Values(pass)[c] * inverse_deviation),
            .shift = bias_.Values(pass)[c]};
  }

  kernels::ActivateArgs ArgsOf(const Pass& pass, int64_t c) const {
    return {.channel = ChannelOf(input_, pass),
            .x = Input(0, c),
            .affine = AffineOf(pass, c),
            .residual = ResidualAt(Plane(input_, 0, c)),
            .activation = links_.activation};
  }

  void ForwardChannel(const Pass& pass, int64_t c) {
    if (links_.norm) statistics_[c] = Measure(pass, *links_.norm, c);
    if (!links_.pool) {
      kernels_.activate(ArgsOf(pass, c), output_.values() + Plane(output_, 0, c));
      return;
    }
    const kernels::Affine affine = AffineOf(pass, c);
    for (int block = 0; block < layout_.blocks; ++block) {
      const int64_t out = Plane(output_, block, c);
      kernels_.max_pool(Input(block, c), *links_.pool, affine, layout_.Valid(block, pass.samples),
                        links_.activation.kind == Activation::kRelu, output_.values() + out,
                        winners_ + out);
    }
  }

  // The statistics to normalize by. When training, also writes the next running statistics.
  Statistics Measure(const Pass& pass, const Links::Norm& norm, int64_t c) const {
    const auto inverse = [&](double variance) { return 1 / std::sqrt(variance + norm.epsilon); };
    const auto blend = [&](const StageVariable& running, double momentum, double now) {
      if (float* next = running.NextValues(pass)) {
        next[c] = static_cast<float>(momentum * now + (1 - momentum) * running.Values(pass)[c]);
      }
    };
    if (!pass.training() || norm.frozen) {
      if (pass.training()) {
        blend(running_mean_, 0, 0);
        blend(running_variance_, 0, 0);
      }
      return {.mean = running_mean_.Values(pass)[c],
              .inverse_deviation = inverse(running_variance_.Values(pass)[c])};
    }

    const kernels::Channel channel = ChannelOf(input_, pass);
    const auto count = static_cast<double>(pass.samples * length());
    const auto mean = static_cast<float>(kernels_.sum(channel, Input(0, c)) / count);
    const double squares = kernels_.squared_deviation(channel, Input(0, c), mean);
    // One value has no variance. PyTorch refuses it; a job's last batch may not be refused.
    const double momentum = count > 1 ? norm.momentum : 0;
    blend(running_mean_, momentum, mean);
    blend(running_variance_, momentum, squares / std::max(count - 1, 1.0));
    return {.mean = mean, .inverse_deviation = inverse(squares / count)};
  }

  void BackwardChannel(const Pass& pass, int64_t c, float* scratch) const {
    if (links_.pool) {
      for (int block = 0; block < layout_.blocks; ++block) {
        const int64_t out = Plane(output_, block, c);
        const kernels::Sink packed = {.data = scratch + block * length() * layout_.lanes};
        kernels_.max_pool_backward(output_.gradient + out, winners_ + out, *links_.pool,
                                   links_.norm ? packed : GradientSink(input_, block, c));
      }
    } else {
      kernels_.activate_backward(ArgsOf(pass, c), output_.gradient + Plane(output_, 0, c),
                                 GradientSink(residual_, 0, c), {.data = scratch});
    }
    if (links_.norm) UndoNorm(pass, *links_.norm, c, scratch);
  }

  // `gradient` is that of the norm's output in channel `c`, packed.
  void UndoNorm(const Pass& pass, const Links::Norm& norm, int64_t c, const float* gradient) const {
    const kernels::Channel channel = ChannelOf(input_, pass);
    const auto [mean, inverse_deviation] = statistics_[c];
    const auto [plain, centered] = kernels_.gradient_sums(channel, gradient, Input(0, c), mean);
    if (float* weight = weight_.Gradient(pass)) {
      weight[c] = static_cast<float>(centered * inverse_deviation);
    }
    if (float* bias = bias_.Gradient(pass)) bias[c] = plain;
    if (input_.gradient == nullptr) return;

    // dx = scale * (g - mean(g) - (x - mean) * mean(g * (x - mean)) / variance), of which frozen
    // statistics leave the first term.
    const double scale = weight_.Values(pass)[c] * inverse_deviation;
    const double share = norm.frozen ? 0 : -scale / static_cast<double>(pass.samples * length());
    const kernels::Affine correction = {
        .center = mean,
        .scale = static_cast<float>(share * centered * inverse_deviation * inverse_deviation),
        .shift = static_cast<float>(share * plain)};
    kernels_.norm_backward(channel, gradient, static_cast<float>(scale), Input(0, c), correction,
                           GradientSink(input_, 0, c));
  }

  StageVariable weight_;
  StageVariable bias_;
  StageVariable running_mean_;
  StageVariable running_variance_;
  int32_t* winners_ = nullptr;
  std::vector<Statistics> statistics_;  // Of the last Forward, by channel.
};

std::optional<Links::Norm> NormOf(const CallView& call) {
  const CallView::Dims& dims = call.input();
  const bool measures = call.Arg("training").flag();
  if (!call.Is({"batch_norm"}) || dims.empty() || dims.size() > 3 ||
      (measures && !call.training()) || !call.Arg("bias").has_variable() ||
      !call.HasWeights({dims[0]})) {
    return std::nullopt;
  }
  for (const char* name : {"running_mean", "running_var"}) {
    const Variable* running = call.OwnVariable(name);
    if (running == nullptr || running->trained() || running->dims != std::vector{dims[0]}) {
      return std::nullopt;
    }
  }
  const std::optional<double> epsilon = call.Number("eps");
  const std::optional<double> momentum = call.Number("momentum");
  if (!epsilon || !momentum) return std::nullopt;
  return Links::Norm{.epsilon = *epsilon, .momentum = *momentum, .frozen = !measures};
}

}  // namespace

// Each of the four is optional. Only batch norm and ReLU go with the pool.
std::optional<Match> MatchChain(const CallView& call) {
  Links links;
  Match match = {.inputs = {call.input_id()}};
  std::optional<CallView> next = call;
  const auto keeps_dims = [&] { return next && next->input() == next->output(); };
  const auto take = [&] { next = (match.last = next)->OnlyReader(); };

  if (keeps_dims()) links.norm = NormOf(*next);
  if (links.norm) take();
  links.adds = keeps_dims() && next->Is({"add"}) && next->Number("alpha") == 1 &&
               next->BatchDims(next->Arg("other")) == next->input();
  if (links.adds) {
    const bool norm_is_second = links.norm && next->input_id() != call.output_id();
    match.inputs.push_back(norm_is_second ? next->input_id() : next->Arg("other").value());
    take();
  }
  if (const std::optional<Activation> activation =
          keeps_dims() ? ActivationOf(next->call()) : std::nullopt) {
    links.activation = *activation;
    take();
  }
  if (next && next->Is({"max_pool2d"}) && next->Square("dilation") == 1 && !links.adds &&
      links.activation.kind <= Activation::kRelu) {
    if (const std::optional<Window> window = next->PoolingWindow()) {
      links.pool = PoolingOf(*window, ShapeOfDims(next->input()), ShapeOfDims(next->output()));
      take();
    }
  }
  if (!match.last) return std::nullopt;

  match.make = Making<Elementwise>(links);
  if (links.norm || links.pool) match.make = Making<Chain>(links);
  match.heavy = links.norm.has_value();
  // These have just read each value, so its place is in the cache.
  match.gradient_in_place = links.norm || ActivationOf(call.call());
  return match;
}

}  // namespace podring::tuned
