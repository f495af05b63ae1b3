// Batch norm, residual add, an activation and max pool as one stage. It finishes one channel before
// it starts the next, so only a channel's first pass comes from memory and the rest from the cache.

#include <algorithm>
#include <cmath>
#include <optional>

#include "executor/engine/ops/stages.h"

namespace podring::tuned {
namespace {

using kernels::Activation;
using proto::Node;
using Role = Variable::Role;

struct Norm {
  explicit Norm(const StageContext& context)
      : weight(context, Role::kWeight),
        bias(context, Role::kBias),
        running_mean(context, Role::kRunningMean),
        running_variance(context, Role::kRunningVariance),
        epsilon(context.model.node(context.first_node()).batch_norm().epsilon()),
        momentum(context.model.node(context.first_node()).batch_norm().momentum()),
        frozen(context.model.node(context.first_node()).batch_norm().frozen()) {}

  NodeVariable weight;
  NodeVariable bias;
  NodeVariable running_mean;
  NodeVariable running_variance;
  double epsilon;
  double momentum;
  bool frozen;
};

Activation::Kind KindOf(const Node::Activation& activation) {
  switch (activation.kind()) {
    case Node::Activation::CLAMP:
      return Activation::kClamp;
    case Node::Activation::LEAKY_RELU:
      return Activation::kLeakyRelu;
    case Node::Activation::HARDSIGMOID:
      return Activation::kHardsigmoid;
    case Node::Activation::HARDSWISH:
      return Activation::kHardswish;
    case Node::Activation::SIGMOID:
      return Activation::kSigmoid;
    case Node::Activation::TANH:
      return Activation::kTanh;
    case Node::Activation::GELU:
      return Activation::kGelu;
    case Node::Activation::TANH_GELU:
      return Activation::kTanhGelu;
    default:
      return Activation::kSilu;
  }
}

// What a chain's nodes ask for.
struct Links {
  explicit Links(const StageContext& context) {
    for (int index = context.first_node(); index < context.nodes.end; ++index) {
      const Node& node = context.model.node(index);
      if (node.has_batch_norm()) norm.emplace(context);
      if (node.has_add()) residual = context.inputs.back();
      if (node.has_relu()) activation.kind = Activation::kRelu;
      if (node.has_activation()) {
        activation = {.kind = KindOf(node.activation()),
                      .low = static_cast<float>(node.activation().low()),
                      .high = static_cast<float>(node.activation().high())};
      }
      if (node.has_max_pool()) {
        pool =
            PoolingOf(node.max_pool().window(), context.inputs.front().shape, context.output.shape);
      }
    }
  }

  std::string Describe() const {
    std::string words;
    const auto say = [&](bool present, const char* word) {
      if (present) words.append(words.empty() ? "vector " : " + ").append(word);
    };
    say(norm.has_value(), norm && norm->frozen ? "frozen batch norm" : "batch norm");
    say(residual.values != nullptr, "add");
    say(activation.kind != Activation::kIdentity, "activation");
    say(pool.has_value(), "max pool");
    say(words.empty(), "copy");
    return words;
  }

  const float* ResidualAt(int64_t offset) const {
    return residual.values != nullptr ? residual.values + offset : nullptr;
  }

  std::optional<Norm> norm;
  Tensor residual;  // Null without an add.
  Activation activation;
  std::optional<kernels::Pooling> pool;
};

// A chain with neither batch norm nor pooling, to which a batch is one long run of vectors.
class Elementwise final : public TunedStage {
 public:
  Elementwise(const StageContext& context, const kernels::Table& kernels, const Links& links)
      : TunedStage(context, kernels), links_(links) {}

  std::string kernel() const override { return links_.Describe(); }

  void Forward(const Pass& /*pass*/) override {
    ForEachRun([&](const kernels::ActivateArgs& args, int64_t offset) {
      kernels_.activate(args, output_.values + offset);
    });
  }

  void Backward(const Pass& /*pass*/) override {
    ForEachRun([&](const kernels::ActivateArgs& args, int64_t offset) {
      const auto sink = [&](const Tensor& tensor) {
        return kernels::Sink{
            .data = tensor.gradient != nullptr ? tensor.gradient + offset : nullptr,
            .accumulate = tensor.accumulate};
      };
      kernels_.activate_backward(args, output_.gradient + offset, sink(links_.residual),
                                 sink(input_));
    });
  }

 private:
  template <typename F>
  void ForEachRun(const F& work) const {
    Share(layout_.blocks * input_.shape.size(), [&](int /*part*/, Range vectors) {
      const int64_t offset = vectors.begin * layout_.lanes;
      work({.channel = {.length = vectors.size(), .blocks = 1, .samples = layout_.lanes},
            .x = input_.values + offset,
            .residual = links_.ResidualAt(offset),
            .activation = links_.activation},
           offset);
    });
  }

  Links links_;
};

class Chain final : public TunedStage {
 public:
  Chain(const StageContext& context, const kernels::Table& kernels, const Links& links)
      : TunedStage(context, kernels), links_(links) {
    if (links_.pool)
      winners_ = context.arena.Allocate<int32_t>(Plane(output_, layout_.blocks)).data();
    if (links_.norm) statistics_.resize(input_.shape.channels);
  }

  std::string kernel() const override { return links_.Describe(); }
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
  const float* Input(int block, int64_t c) const { return input_.values + Plane(input_, block, c); }

  kernels::Affine AffineOf(const Pass& pass, int64_t c) const {
    if (!links_.norm) return {};
    const auto [mean, inverse_deviation] = statistics_[c];
    return {.center = mean,
            .scale = static_cast<float>(links_.norm->weight.Values(pass)[c] * inverse_deviation),
            .shift = links_.norm->bias.Values(pass)[c]};
  }

  kernels::ActivateArgs ArgsOf(const Pass& pass, int64_t c) const {
    return {.channel = ChannelOf(input_, pass),
            .x = Input(0, c),
            .affine = AffineOf(pass, c),
            .residual = links_.ResidualAt(Plane(input_, 0, c)),
            .activation = links_.activation};
  }

  void ForwardChannel(const Pass& pass, int64_t c) {
    if (links_.norm) statistics_[c] = Measure(pass, *links_.norm, c);
    if (!links_.pool) {
      kernels_.activate(ArgsOf(pass, c), output_.values + Plane(output_, 0, c));
      return;
    }
    const kernels::Affine affine = AffineOf(pass, c);
    for (int block = 0; block < layout_.blocks; ++block) {
      const int64_t out = Plane(output_, block, c);
      kernels_.max_pool(Input(block, c), *links_.pool, affine, layout_.Valid(block, pass.samples()),
                        links_.activation.kind == Activation::kRelu, output_.values + out,
                        winners_ + out);
    }
  }

  // The statistics to normalize by. When training, also writes the next running statistics.
  Statistics Measure(const Pass& pass, const Norm& norm, int64_t c) const {
    const auto inverse = [&](double variance) { return 1 / std::sqrt(variance + norm.epsilon); };
    const auto blend = [&](const NodeVariable& running, double momentum, double now) {
      if (float* next = running.NextValues(pass)) {
        next[c] = static_cast<float>(momentum * now + (1 - momentum) * running.Values(pass)[c]);
      }
    };
    if (!pass.training() || norm.frozen) {
      if (pass.training()) {
        blend(norm.running_mean, 0, 0);
        blend(norm.running_variance, 0, 0);
      }
      return {.mean = norm.running_mean.Values(pass)[c],
              .inverse_deviation = inverse(norm.running_variance.Values(pass)[c])};
    }

    const kernels::Channel channel = ChannelOf(input_, pass);
    const auto count = static_cast<double>(pass.samples() * length());
    const auto mean = static_cast<float>(kernels_.sum(channel, Input(0, c)) / count);
    const double squares = kernels_.squared_deviation(channel, Input(0, c), mean);
    // One value has no variance. PyTorch refuses it; a job's last batch may not be refused.
    const double momentum = count > 1 ? norm.momentum : 0;
    blend(norm.running_mean, momentum, mean);
    blend(norm.running_variance, momentum, squares / std::max(count - 1, 1.0));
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
                                 GradientSink(links_.residual, 0, c), {.data = scratch});
    }
    if (links_.norm) UndoNorm(pass, *links_.norm, c, scratch);
  }

  // `gradient` is that of the norm's output in channel `c`, packed.
  void UndoNorm(const Pass& pass, const Norm& norm, int64_t c, const float* gradient) const {
    const kernels::Channel channel = ChannelOf(input_, pass);
    const auto [mean, inverse_deviation] = statistics_[c];
    const auto [plain, centered] = kernels_.gradient_sums(channel, gradient, Input(0, c), mean);
    if (float* weight = norm.weight.Gradient(pass)) {
      weight[c] = static_cast<float>(centered * inverse_deviation);
    }
    if (float* bias = norm.bias.Gradient(pass)) bias[c] = plain;
    if (input_.gradient == nullptr) return;

    // dx = scale * (g - mean(g) - (x - mean) * mean(g * (x - mean)) / variance), of which frozen
    // statistics leave the first term.
    const double scale = norm.weight.Values(pass)[c] * inverse_deviation;
    const double share = norm.frozen ? 0 : -scale / static_cast<double>(pass.samples() * length());
    const kernels::Affine correction = {
        .center = mean,
        .scale = static_cast<float>(share * centered * inverse_deviation * inverse_deviation),
        .shift = static_cast<float>(share * plain)};
    kernels_.norm_backward(channel, gradient, static_cast<float>(scale), Input(0, c), correction,
                           GradientSink(input_, 0, c));
  }

  Links links_;
  int32_t* winners_ = nullptr;
  std::vector<Statistics> statistics_;  // Of the last Forward, by channel.
};

}  // namespace

Range LongestChain(const Model& model, int first) {
  int end = first;
  const auto take = [&](Node::OpCase op) {
    if (end == model.num_nodes() || model.node(end).op_case() != op) return false;
    // A value inside a chain is never stored, so the next node must be its only reader.
    const bool continues =
        model.readers(end) == 1 && std::ranges::count(model.node(end).inputs(), end) == 1;
    if (end != first && !continues) return false;
    ++end;
    return true;
  };
  take(Node::kBatchNorm);
  const bool adds = take(Node::kAdd);
  const bool other_activation = !take(Node::kRelu) && take(Node::kActivation);
  if (!adds && !other_activation) take(Node::kMaxPool);
  return {.begin = first, .end = end};
}

std::unique_ptr<Stage> MakeChain(const StageContext& context, const kernels::Table& kernels) {
  const Links links(context);
  if (links.norm || links.pool) return std::make_unique<Chain>(context, kernels, links);
  return std::make_unique<Elementwise>(context, kernels, links);
}

}  // namespace podring::tuned
