// What a plan is made of, and what a backend must provide to make one.
#pragma once

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/random.h"
#include "common/range.h"
#include "common/shape.h"
#include "executor/collective/segment.h"
#include "executor/engine/arena.h"
#include "executor/engine/workers.h"
#include "models/graph/model.h"
#include "proto/job.pb.h"

namespace podring {

// A batch is stored as [block][channel][y][x][lane], with sample s in lane s % lanes of block
// s / lanes. One lane makes this PyTorch's NCHW.
//
// Lanes without a sample hold finite values and zero gradients, so sums of gradients ignore them.
struct Layout {
  int lanes = 1;
  int blocks = 1;

  int capacity() const { return lanes * blocks; }
  // How many lanes of `block` hold one of a batch's `samples`.
  int Valid(int block, int samples) const { return std::clamp(samples - block * lanes, 0, lanes); }
  // Where a sample's first value is; its next ones follow every `lanes` floats.
  int64_t Offset(const Shape& shape, int64_t sample) const {
    return sample / lanes * shape.size() * lanes + sample % lanes;
  }
};

// A value of the graph, as one stage sees it.
struct Tensor {
  Shape shape;
  float* values = nullptr;
  float* gradient = nullptr;  // Null if no trained variable has a part in the value.
  bool accumulate = false;    // Whether backward adds to `gradient` or overwrites it.
};

// One replica's way through the model.
struct Pass {
  const float* state = nullptr;
  // Laid out like the state, and null when evaluating. Forward writes the buffers' next values,
  // and backward the parameters' gradients. The state itself changes only when a step commits.
  float* update = nullptr;
  int replica = 0;
  std::span<const int32_t> labels;  // One for each sample, and at least one.
  std::span<const float> targets;   // [sample][number], if labels are numbers.
  float loss_scale = 1;             // One over the size of the global batch.
  // For a loss of the model's own; see models/graph/batch_totals.h. Without these, the pass's own
  // samples count as the whole batch.
  int64_t whole_batch = 0;
  std::span<const double> totals;
  std::span<double> measured;  // If there is one, forward adds its part of each total to it.
  bool only_totals = false;    // Whether programs run only the calls that feed totals.
  RandomKey dropout{0, RandomUse::kDropout};
  float* scratch = nullptr;  // Shared by all stages; holds nothing from one call to the next.

  bool training() const { return update != nullptr; }
  int samples() const { return static_cast<int>(labels.size()); }
};

struct GradientConsumer {
  // Takes the gradient of a range of the state. Ranges are aligned, and come from any worker.
  absl::FunctionRef<void(Range, const float*)> take;
  // The arrays in which `take` will touch that range, so that they can be fetched meanwhile.
  std::span<const float* const> touches;
};

// A weight's gradient that backward leaves as the factors of a product, because they are far
// smaller. They fill the start of the weight's place in Pass::update. Each replica writes its own.
class FactoredGradient {
 public:
  virtual ~FactoredGradient() = default;
  virtual Range weight() const = 0;  // Aligned.
  virtual std::vector<Segment> factors() const = 0;
  // Multiplies out the exchanged `update`, in pieces that stay in the cache.
  virtual void Expand(const float* update, const GradientConsumer& consumer) = 0;
};

// Computes a run of consecutive nodes.
class Stage {
 public:
  virtual ~Stage() = default;
  // How it computes, in a few words for `podring explain`.
  virtual std::string kernel() const = 0;
  virtual int64_t scratch_floats() const { return 0; }
  virtual FactoredGradient* factored_gradient() { return nullptr; }
  virtual void Forward(const Pass& pass) = 0;
  // Writes its inputs' gradients from the last input to the first. Not called if the output has no
  // gradient.
  virtual void Backward(const Pass& pass) = 0;
};

// Everything that a stage is built from. The references outlive the stage.
struct StageContext {
  const Model& model;
  Range nodes;
  std::vector<Tensor> inputs;           // The values from outside `nodes`, in order of use.
  Tensor output;                        // Of the last node.
  std::vector<Tensor> earlier_outputs;  // A program may have more than one.
  Layout layout;
  int replicas = 1;
  Arena& arena;
  Workers& workers;

  int first_node() const { return static_cast<int>(nodes.begin); }
};

struct BackendOptions {
  proto::TrainingSpec::Engine engine = proto::TrainingSpec::AUTO;
  proto::TrainingSpec::Precision precision = proto::TrainingSpec::FLOAT32;  // Of tuned stages.
  proto::Isa isa = proto::PORTABLE;
  int capacity = 1;            // The most samples in a batch.
  bool with_programs = false;  // Whether it must run a graph's programs too, on LibTorch.
};

// A way to compute, for batches of up to a fixed size.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual Layout layout() const = 0;
  // Copies row-major samples into a tensor.
  virtual void Pack(std::span<const float> samples, const Tensor& tensor) const = 0;

  // The nodes, from `first` on, that one stage will compute.
  virtual Range Fuse(const Model& model, int first) const = 0;
  virtual std::unique_ptr<Stage> MakeStage(const StageContext& context) const = 0;
  // Whether the stage that starts with `node` can write its first input's gradient over that input,
  // which no stage may then need for its own backward.
  virtual bool WritesGradientInPlace(const proto::Node& /*node*/) const { return false; }
};

}  // namespace podring
