#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "common/range.h"
#include "common/shape.h"
#include "models/graph/shapes.h"
#include "proto/graph.pb.h"

namespace podring {

// Every variable starts on a multiple of this many floats: a cache line, and the widest vector.
inline constexpr int64_t kStateAlignment = 16;

// Keeps a model's state within one message.
inline constexpr int64_t kMaxStateFloats = int64_t{1} << 28;

struct Variable {
  // Its place in Node.variables.
  enum class Role : uint8_t { kWeight, kBias, kRunningMean, kRunningVariance };

  std::string name;
  proto::Variable::Kind kind = proto::Variable::TRAINED;
  std::vector<int64_t> dims;  // As in PyTorch, row-major.
  bool in_state = false;      // Only float32 variables are.
  Range range;                // Its place there.
  Range readers;              // From the first to the last training node that names it.

  bool trained() const { return kind == proto::Variable::TRAINED; }
};

// A checked graph, with the shape of every value and the layout of its state.
//
// The state is one array of floats: the buffers, the trained parameters from the last node to the
// first, and then what is fixed. Gradients share that layout, so backward completes an ever longer
// prefix of them and the ring can send it while the rest is computed. Padding is zero.
class Model {
 public:
  // Which of a graph's lists of nodes it shows. The state is the same for all.
  enum class Purpose : uint8_t { kTraining, kPrediction, kScoring };

  // INVALID_ARGUMENT names the first node or variable that is malformed.
  static absl::StatusOr<Model> Create(proto::Graph graph, Purpose purpose = Purpose::kTraining);

  const proto::Graph& graph() const { return graph_; }
  const NodeList& nodes() const;
  int num_nodes() const { return nodes().size(); }
  const proto::Node& node(int index) const { return nodes()[index]; }
  bool has_programs() const;
  // Of the layers in a run of nodes, for people.
  std::string NamesOf(Range nodes) const;

  // Value 0 is the input, and value k + 1 is the output of node k.
  const Shape& shape(int value) const { return shapes_[value]; }
  // How many inputs of nodes name `value`.
  int readers(int value) const { return readers_[value]; }
  // Whether a trained variable may have a part in `value`.
  bool needs_gradient(int value) const { return needs_gradient_[value]; }

  bool has_own_loss() const { return graph_.has_scoring(); }
  bool predicts() const { return !graph_.has_prediction() || !graph_.prediction().nodes().empty(); }
  // Of one sample and its prediction, as PyTorch has them.
  absl::Span<const int64_t> input_dims() const { return graph_.input_dims(); }
  absl::Span<const int64_t> prediction_dims() const { return graph_.prediction_dims(); }

  std::span<const Variable> variables() const { return variables_; }
  // `variable` is one of variables().
  const proto::Variable& declaration(const Variable& variable) const {
    return graph_.variables(static_cast<int>(&variable - variables_.data()));
  }
  // Null if there is no such variable.
  const Variable* Find(int node, Variable::Role role) const;
  const Variable* Find(const std::string& name) const;
  // Those that a node reads, each once.
  std::vector<const Variable*> VariablesOf(int node) const;

  int64_t state_size() const { return state_size_; }
  Range buffers() const { return {.begin = 0, .end = parameters_.begin}; }
  Range parameters() const { return parameters_; }  // The trained ones.

  // The length of the prefix that is complete once backward has passed `node`.
  int64_t CompleteAfter(int node) const { return complete_after_[node]; }

 private:
  explicit Model(proto::Graph graph) : graph_(std::move(graph)) {}

  absl::Status Show(Purpose purpose);
  absl::Status Register(const proto::Variable& declared);
  absl::Status DeclareVariablesOf(int index);
  absl::Status CheckDims();
  absl::Status LayOutState();

  proto::Graph graph_;
  Purpose purpose_ = Purpose::kTraining;
  std::vector<Shape> shapes_;
  std::vector<int> readers_;
  std::vector<bool> needs_gradient_;
  std::vector<Variable> variables_;  // In the graph's order.
  std::map<std::string, int> variable_index_;
  std::vector<int64_t> complete_after_;
  Range parameters_;
  int64_t state_size_ = 0;
};

}  // namespace podring
