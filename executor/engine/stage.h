// What a plan is made of.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/random.h"
#include "common/range.h"
#include "common/shape.h"
#include "executor/collective/segment.h"
#include "executor/engine/kernels/kernels.h"
#include "executor/engine/row_gradients.h"
#include "executor/engine/tensor.h"
#include "executor/engine/workers.h"
#include "executor/host/arena.h"
#include "models/graph/model.h"

namespace podring {

// One replica's way through the model.
struct Pass {
  const float* state = nullptr;
  // Laid out like the state, and null when evaluating. Forward writes the buffers' next values,
  // and backward the parameters' gradients. The state itself changes only when a step commits.
  float* update = nullptr;
  float* rows = nullptr;  // Where backward writes the message of row_gradients.h.
  // One for each of RowGradients::tables(), or none if the state's rows are all up to date.
  std::span<const kernels::Embeddings> tables;
  bool adds_rows = false;  // Whether it goes on with the message of the pass before.
  int replica = 0;
  int samples = 0;       // At least one.
  float loss_scale = 1;  // One over the size of the global batch.
  // For a loss of the model's own; see models/graph/batch_totals.h. Without these, the pass's own
  // samples count as the whole batch.
  int64_t whole_batch = 0;
  std::span<const double> totals;
  std::span<double> measured;  // If there is one, forward adds its part of each total to it.
  bool only_totals = false;    // Whether to run only the calls that feed totals.
  RandomKey dropout{0, RandomUse::kDropout};
  float* scratch = nullptr;  // Shared by all stages. Only a run of strided ones hands it on.
  // Says where a value of one of the graph's inputs came from: "column 'user', row 7". May be null.
  using Locator =
      std::function<std::string(int input, std::optional<int64_t> position, int sample)>;
  const Locator* locate = nullptr;

  bool training() const { return update != nullptr; }
};

// What a stage throws at a fault in the data. Its message is the user's.
class BadValue : public std::runtime_error {
  using runtime_error::runtime_error;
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

// Computes some of a function's calls.
class Stage {
 public:
  virtual ~Stage() = default;
  // How it computes, in a few words for `podring explain`.
  virtual std::string kernel() const = 0;
  virtual int64_t scratch_floats() const { return 0; }
  virtual FactoredGradient* factored_gradient() { return nullptr; }
  virtual void Forward(const Pass& pass) = 0;
  // Writes its inputs' gradients from the last input to the first. Not called if no output has a
  // gradient.
  virtual void Backward(const Pass& pass) = 0;
};

// A stage, and what a plan needs to know of it.
struct NamedStage {
  std::string layers;  // For people, like `output`.
  std::string output;
  std::unique_ptr<Stage> stage;
  bool feeds_total = false;
  std::vector<const Variable*> variables;  // At least those whose gradients it writes.
};

// Everything that a stage is built from. The model, the arena and the workers outlive the stage.
struct StageContext {
  const Model& model;
  std::vector<int> calls;
  std::vector<int> input_ids;
  std::vector<int> output_ids;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  // The parameters whose gradients a later stage has begun, so that this one must add to them.
  std::set<const Variable*> begun;
  int capacity = 1;  // The most samples in a pass.
  int replicas = 1;
  bool tiled = false;        // Whether a replica adds up several passes, which rules out factors.
  bool whole_batch = false;  // Whether its calls must get all of a pass's samples at once.
  const kernels::Table& kernels;
  Arena& arena;
  Workers& workers;
  RowGradients& rows;

  // Of a tuned stage, which has one output and one layout.
  const Tensor& output() const { return outputs.front(); }
  Layout layout() const { return output().layout; }
};

}  // namespace podring
