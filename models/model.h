#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/range.h"
#include "common/shape.h"
#include "proto/graph.pb.h"

namespace podring {

// Every variable starts on a multiple of this many floats: a cache line, and the widest vector.
inline constexpr int64_t kStateAlignment = 16;

// Limits that keep a model's state within one message, and offsets within a sample in 32 bits.
inline constexpr int64_t kMaxStateFloats = int64_t{1} << 28;
inline constexpr int64_t kMaxValueFloats = int64_t{1} << 25;

// One float32 entry of a PyTorch state_dict.
struct Variable {
  enum class Role : uint8_t { kWeight, kBias, kRunningMean, kRunningVariance };

  std::string name;
  int node = 0;
  Role role = Role::kWeight;
  std::vector<int64_t> dims;  // As in PyTorch, row-major.
  Range range;                // Its place in the state.

  // Buffers are kept, not trained.
  bool is_buffer() const { return role == Role::kRunningMean || role == Role::kRunningVariance; }
};

// The number of places that `window` takes along a side of `extent` pixels.
int WindowPlaces(const proto::Window& window, int extent);

// A checked graph, with the shape of every value and the layout of its state.
//
// The state is one array of floats: all buffers, then the parameters from the last node to the
// first. Gradients share that layout, so backward completes an ever longer prefix of them and the
// ring can send it while the rest is computed. Padding between variables is zero.
class Model {
 public:
  // INVALID_ARGUMENT names the first node that is malformed or does not fit its input.
  static absl::StatusOr<Model> Create(proto::Graph graph);

  const proto::Graph& graph() const { return graph_; }
  int num_nodes() const { return graph_.nodes_size(); }
  const proto::Node& node(int index) const { return graph_.nodes(index); }

  // Value 0 is the input, and value k + 1 is the output of node k.
  const Shape& shape(int value) const { return shapes_[value]; }
  // How many inputs of nodes name `value`.
  int readers(int value) const { return readers_[value]; }
  int classes() const { return shapes_.back().channels; }

  // In state_dict order.
  std::span<const Variable> variables() const { return variables_; }
  // Null if the node has no such variable.
  const Variable* Find(int node, Variable::Role role) const;

  int64_t state_size() const { return parameters_.end; }
  Range buffers() const { return {.begin = 0, .end = parameters_.begin}; }
  Range parameters() const { return parameters_; }

  // The length of the prefix that is complete once backward has passed `node`.
  int64_t CompleteAfter(int node) const { return complete_after_[node]; }

 private:
  explicit Model(proto::Graph graph) : graph_(std::move(graph)) {}

  absl::Status InferShapes();
  void DeclareVariables();
  absl::Status LayOutState();

  proto::Graph graph_;
  std::vector<Shape> shapes_;
  std::vector<int> readers_;
  std::vector<Variable> variables_;
  std::vector<int64_t> complete_after_;
  Range parameters_;
};

}  // namespace podring
