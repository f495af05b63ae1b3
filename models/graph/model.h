// A model whose graph has been checked.
#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/range.h"
#include "models/graph/calls.h"
#include "models/graph/lookups.h"

namespace podring {

// Every variable starts on a multiple of this many floats: a cache line, and the widest vector.
inline constexpr int64_t kStateAlignment = 16;
inline constexpr int64_t kMaxStateFloats = int64_t{1} << 33;
// Keeps offsets within a sample in 32 bits.
inline constexpr int64_t kMaxValueFloats = int64_t{1} << 25;

struct Variable {
  std::string name;
  proto::Variable::Kind kind = proto::Variable::TRAINED;
  std::vector<int64_t> dims;  // As in PyTorch, row-major.
  bool in_state = false;      // Only float32 variables are.
  Range range;                // Its place there.
  int first_reader = -1;      // Among the calls of training,
  int reads = 0;              // and how many of their arguments name it.
  bool table = false;         // Whether it is trained, and read only as Model::LookupAt has it.

  bool trained() const { return kind == proto::Variable::TRAINED; }
};

// One function of a graph, with the type of every value and the layout of the graph's state.
//
// The state is one array of floats: the buffers, the trained parameters from the last call to the
// first, the embedding tables from the smallest to the largest, and then what is fixed. Gradients
// share that layout, so backward completes an ever longer prefix of them and the ring can send it
// while the rest is computed. Padding is zero.
class Model {
 public:
  // Which of the graph's functions it shows. The state is the same for all.
  enum class Purpose : uint8_t { kTraining, kPrediction, kScoring };

  // INVALID_ARGUMENT names the first call or variable that is malformed.
  static absl::StatusOr<Model> Create(proto::Graph graph, Purpose purpose = Purpose::kTraining);

  const proto::Graph& graph() const { return graph_; }
  bool training() const { return purpose_ == Purpose::kTraining; }
  bool has_own_loss() const { return graph_.has_scoring(); }
  bool predicts() const { return !graph_.prediction().outputs().empty(); }

  const proto::Function& function() const;
  int num_calls() const { return function().calls_size(); }
  const proto::Call& call(int index) const { return function().calls(index); }

  const proto::Value& value(int id) const { return values_.at(id).type; }
  // The index of the call that returns the value, or -1 for an input or a label.
  int writer(int id) const { return values_.at(id).writer; }
  // How many arguments and outputs name the value.
  int readers(int id) const { return values_.at(id).readers; }

  // The first call after this one that is not invariant, or num_calls().
  int NextVarying(int index) const;
  // Whether a stage may compute this call by itself, with batches for its results.
  bool StandsAlone(int index) const;
  // None unless the call is a lookup that stands alone, with a batch of ids.
  std::optional<Lookup> LookupAt(int index) const;

  std::span<const Variable> variables() const { return variables_; }
  // `variable` is one of variables().
  const proto::Variable& declaration(const Variable& variable) const {
    return graph_.variables(static_cast<int>(&variable - variables_.data()));
  }
  // Null if there is no such variable.
  const Variable* Find(const std::string& name) const;
  // Those that these calls read, each once.
  std::vector<const Variable*> VariablesOf(std::span<const int> calls) const;

  int64_t state_size() const { return state_size_; }
  Range buffers() const { return {.begin = 0, .end = parameters_.begin}; }
  Range parameters() const { return parameters_; }  // The trained ones.
  std::vector<const Variable*> tables() const;      // In the state's order.

 private:
  struct ValueFacts {
    proto::Value type;
    int writer = -1;
    int readers = 0;
  };

  explicit Model(proto::Graph graph) : graph_(std::move(graph)) {}

  absl::Status Register(const proto::Variable& declared);
  absl::Status Show(Purpose purpose);
  absl::Status AddCall(int index);
  void RuleOutTables();
  absl::Status CheckOutputs() const;
  absl::Status LayOutState();

  proto::Graph graph_;
  Purpose purpose_ = Purpose::kTraining;
  std::unordered_map<int, ValueFacts> values_;  // By id.
  std::vector<Variable> variables_;             // In the graph's order.
  std::map<std::string, int> variable_index_;
  Range parameters_;
  int64_t state_size_ = 0;
};

// Of one sample's part of the output that a built-in loss takes. None if there is no prediction.
std::vector<int64_t> PredictionDims(const proto::Graph& graph);

}  // namespace podring
