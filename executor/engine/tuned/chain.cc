// Batch norm, residual add, ReLU and max pool as one stage. It finishes one channel before it
// starts the next, so only a channel's first pass comes from memory and the rest from the cache.

#include <algorithm>
#include <cmath>
#include <optional>

#include "executor/engine/tuned/stages.h"

namespace podring::tuned {
namespace {

using proto::Node;
using Role = Variable::Role;

// Where a batch-norm node's variables are in the state, and its settings.
struct Norm {
  int64_t weight;
  int64_t bias;
  int64_t running_mean;
  int64_t running_variance;
  double epsilon;
  double momentum;
};

Norm NormAt(const Model& model, int node) {
  const auto offset = [&](Role role) { return model.Find(node, role)->range.begin; };
  return {.weight = offset(Role::kWeight),
          .bias = offset(Role::kBias),
          .running_mean = offset(Role::kRunningMean),
          .running_variance = offset(Role::kRunningVariance),
          .epsilon = model.node(node).batch_norm().epsilon(),
          .momentum = model.node(node).batch_norm().momentum()};
}

kernels::Pooling PoolingOf(const proto::Window& window, const Shape& input, const Shape& output) {
  return {.height = input.height,
          .width = input.width,
          .out_height = output.height,
          .out_width = output.width,
          .size = window.size(),
          .stride = window.stride(),
          .padding = window.padding()};
}

class Chain final : public TunedStage {
 public:
  Chain(const Site& site, const kernels::Table& kernels) : TunedStage(site, kernels) {
    for (int index = site.first_node(); index < site.nodes.end; ++index) {
      const Node& node = site.model.node(index);
      if (node.has_batch_norm()) norm_ = NormAt(site.model, index);
      if (node.has_add()) residual_ = site.inputs.back();
      if (node.has_relu()) relu_ = true;
      if (node.has_max_pool()) {
        pool_ = PoolingOf(node.max_pool().window(), input_.shape, output_.shape);
        winners_ = site.arena.Allocate<int32_t>(Plane(output_, layout_.blocks)).data();
      }
    }
    if (norm_) statistics_.resize(input_.shape.channels);
    // Purely elementwise work on flat features is one long plane, not many planes of one vector.
    if (!norm_ && !pool_ && input_.shape.plane() == 1) {
      input_.shape = output_.shape = {.channels = 1, .width = input_.shape.channels};
      if (residual_) residual_->shape = input_.shape;
    }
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
  const float* Input(int block, int64_t c) const { return input_.values + Plane(input_, block, c); }

  void ForwardChannel(const Pass& pass, int64_t c) {
    kernels::Affine affine = {.center = 0, .scale = 1, .shift = 0};
    if (norm_) {
      const Statistics statistics = statistics_[c] = Measure(pass, *norm_, c);
      affine = {
          .center = statistics.mean,
          .scale = static_cast<float>(pass.state[norm_->weight + c] * statistics.inverse_deviation),
          .shift = pass.state[norm_->bias + c]};
    }
    for (int block = 0; block < layout_.blocks; ++block) {
      affine.valid = layout_.Valid(block, pass.samples());
      const int64_t out = Plane(output_, block, c);
      if (pool_) {
        kernels_.max_pool(Input(block, c), *pool_, affine, relu_, output_.values + out,
                          winners_ + out);
      } else {
        kernels_.activate(Input(block, c), residual_ ? residual_->values + out : nullptr, length(),
                          affine, relu_, output_.values + out);
      }
    }
  }

  // The statistics to normalize by. When training, also writes the next running statistics.
  Statistics Measure(const Pass& pass, const Norm& norm, int64_t c) const {
    const float running_mean = pass.state[norm.running_mean + c];
    const float running_variance = pass.state[norm.running_variance + c];
    const auto inverse = [&](double variance) { return 1 / std::sqrt(variance + norm.epsilon); };
    if (!pass.training()) {
      return {.mean = running_mean, .inverse_deviation = inverse(running_variance)};
    }

    const auto count = static_cast<double>(pass.samples() * length());
    double sum = 0;
    for (int block = 0; block < layout_.blocks; ++block) {
      sum += kernels_.sum(Input(block, c), length(), layout_.Valid(block, pass.samples()));
    }
    const auto mean = static_cast<float>(sum / count);
    double squares = 0;
    for (int block = 0; block < layout_.blocks; ++block) {
      squares += kernels_.squared_deviation(Input(block, c), length(), mean,
                                            layout_.Valid(block, pass.samples()));
    }

    // One value has no variance. PyTorch refuses it; a job's last batch may not be refused.
    const double momentum = count > 1 ? norm.momentum : 0;
    const auto blend = [&](double old, double now) {
      return static_cast<float>(momentum * now + (1 - momentum) * old);
    };
    pass.update[norm.running_mean + c] = blend(running_mean, mean);
    pass.update[norm.running_variance + c] =
        blend(running_variance, squares / std::max(count - 1, 1.0));
    return {.mean = mean, .inverse_deviation = inverse(squares / count)};
  }

  void BackwardChannel(const Pass& pass, int64_t c, float* scratch) const {
    const bool direct = !norm_ && !residual_;
    if (direct && input_.gradient == nullptr) return;
    for (int block = 0; block < layout_.blocks; ++block) {
      float* g = scratch + block * length() * layout_.lanes;
      UndoPoolAndRelu(block, c, direct ? GradientSink(input_, block, c) : kernels::Sink{.data = g});
      const auto pass_on = [&](const Tensor& to) {
        if (to.gradient != nullptr) kernels_.gate(g, nullptr, length(), GradientSink(to, block, c));
      };
      if (residual_) pass_on(*residual_);
      if (residual_ && !norm_) pass_on(input_);
    }
    if (norm_) UndoNorm(pass, *norm_, c, scratch);
  }

  void UndoPoolAndRelu(int block, int64_t c, kernels::Sink sink) const {
    const int64_t out = Plane(output_, block, c);
    if (pool_) {
      kernels_.max_pool_backward(output_.gradient + out, winners_ + out, *pool_, sink);
    } else {
      kernels_.gate(output_.gradient + out, relu_ ? output_.values + out : nullptr, length(), sink);
    }
  }

  // `gradient` is that of the norm's output, for every block of channel `c`.
  void UndoNorm(const Pass& pass, const Norm& norm, int64_t c, const float* gradient) const {
    const auto g = [&](int block) { return gradient + block * length() * layout_.lanes; };
    const auto [mean, inverse_deviation] = statistics_[c];
    double plain = 0;
    double centered = 0;
    for (int block = 0; block < layout_.blocks; ++block) {
      const auto sums = kernels_.gradient_sums(g(block), Input(block, c), length(), mean);
      plain += sums.plain;
      centered += sums.centered;
    }
    pass.update[norm.weight + c] = static_cast<float>(centered * inverse_deviation);
    pass.update[norm.bias + c] = static_cast<float>(plain);
    if (input_.gradient == nullptr) return;

    // dx = scale * (g - mean(g) - (x - mean) * mean(g * (x - mean)) / variance)
    const auto count = static_cast<double>(pass.samples() * length());
    const double scale = pass.state[norm.weight + c] * inverse_deviation;
    const double slope = centered / count * inverse_deviation * inverse_deviation;
    for (int block = 0; block < layout_.blocks; ++block) {
      const kernels::Affine correction = {.center = mean,
                                          .scale = static_cast<float>(-scale * slope),
                                          .shift = static_cast<float>(-scale * plain / count),
                                          .valid = layout_.Valid(block, pass.samples())};
      kernels_.norm_backward(g(block), static_cast<float>(scale), Input(block, c), correction,
                             length(), GradientSink(input_, block, c));
    }
  }

  std::optional<Norm> norm_;
  std::optional<Tensor> residual_;
  bool relu_ = false;
  std::optional<kernels::Pooling> pool_;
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
  take(Node::kRelu);
  if (!adds) take(Node::kMaxPool);
  return {.begin = first, .end = end};
}

std::unique_ptr<Stage> MakeChain(const Site& site, const kernels::Table& kernels) {
  return std::make_unique<Chain>(site, kernels);
}

}  // namespace podring::tuned
