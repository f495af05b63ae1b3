#include "models/graph/model.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "common/text/quoted.h"
#include "models/graph/program.h"
#include "models/graph/shapes.h"

namespace podring {
namespace {

using proto::Node;
using Role = Variable::Role;

absl::Status BadVariable(const std::string& name, std::string_view fault) {
  return absl::InvalidArgumentError(absl::StrCat("the variable ", Quoted(name), " ", fault));
}

// The dims that a node needs of each of its variables, by role.
std::vector<std::vector<int64_t>> DimsByRole(const Node& node, const Shape& input,
                                             int64_t outputs) {
  if (node.has_conv()) {
    const int64_t side = node.conv().window().size();
    return {{outputs, input.channels / GroupsOf(node.conv()), side, side}, {outputs}};
  }
  if (node.has_transposed_conv()) {
    const int64_t side = node.transposed_conv().window().size();
    return {{input.channels, outputs, side, side}, {outputs}};
  }
  if (node.has_group_norm()) return {{outputs}, {outputs}};
  if (node.has_linear()) return {{outputs, input.size()}, {outputs}};
  if (node.has_batch_norm()) return {{outputs}, {outputs}, {outputs}, {outputs}};
  return {};
}

std::vector<std::string> NamesIn(const Node& node) {
  std::vector<std::string> names(node.variables().begin(), node.variables().end());
  for (const proto::Call& call : node.program().calls()) {
    ForEachArgument(call, [&](const proto::Argument& argument) {
      if (argument.has_variable()) names.push_back(argument.variable());
    });
  }
  std::erase(names, "");
  return names;
}

}  // namespace

absl::StatusOr<Model> Model::Create(proto::Graph graph, Purpose purpose) {
  Model model(std::move(graph));
  for (const proto::Variable& declared : model.graph_.variables()) {
    ABSL_RETURN_IF_ERROR(model.Register(declared));
  }
  ABSL_RETURN_IF_ERROR(model.Show(Purpose::kTraining));
  ABSL_RETURN_IF_ERROR(model.LayOutState());
  if (model.has_own_loss()) {
    const int64_t losses = model.shapes_.back().size();
    ABSL_RETURN_IF_ERROR(model.Show(Purpose::kScoring));
    if (losses != 1 || model.shapes_.back().size() != 1) {
      return absl::InvalidArgumentError("the model's loss is not one number for each sample");
    }
  }
  ABSL_RETURN_IF_ERROR(model.CheckDims());
  ABSL_RETURN_IF_ERROR(model.Show(purpose));
  return model;
}

const NodeList& Model::nodes() const {
  if (purpose_ == Purpose::kScoring && graph_.has_scoring()) return graph_.scoring().nodes();
  const bool evaluating = purpose_ != Purpose::kTraining;
  return evaluating && graph_.has_prediction() ? graph_.prediction().nodes() : graph_.nodes();
}

bool Model::has_programs() const { return std::ranges::any_of(nodes(), &Node::has_program); }

const Variable* Model::Find(int node, Role role) const {
  const auto& names = nodes()[node].variables();
  const auto place = static_cast<int>(role);
  return place < names.size() ? Find(names[place]) : nullptr;
}

const Variable* Model::Find(const std::string& name) const {
  const auto found = variable_index_.find(name);
  return found == variable_index_.end() ? nullptr : &variables_[found->second];
}

std::vector<const Variable*> Model::VariablesOf(int node) const {
  std::vector<const Variable*> found;
  for (const std::string& name : NamesIn(nodes()[node])) found.push_back(Find(name));
  std::ranges::sort(found);
  found.erase(std::ranges::unique(found).begin(), found.end());
  return found;
}

absl::Status Model::Show(Purpose purpose) {
  purpose_ = purpose;
  if (num_nodes() == 0) return absl::InvalidArgumentError("the model has no layer");
  ABSL_ASSIGN_OR_RETURN(shapes_, InferShapes(Shape::FromProto(graph_.input()), nodes()));
  readers_.assign(num_nodes() + 1, 0);
  needs_gradient_.assign(num_nodes() + 1, false);
  for (int index = 0; index < num_nodes(); ++index) {
    ABSL_RETURN_IF_ERROR(DeclareVariablesOf(index));
    bool needed = node(index).has_next_output()
                      ? needs_gradient_[index]
                      : std::ranges::any_of(VariablesOf(index), &Variable::trained);
    for (const int value : node(index).inputs()) {
      ++readers_[value];
      needed = needed || needs_gradient_[value];
    }
    needs_gradient_[index + 1] = needed && purpose == Purpose::kTraining;
  }
  if (std::ranges::count(std::span(readers_).subspan(1), 0) > 1) {
    return absl::InvalidArgumentError("the model has a layer whose output is never used");
  }
  return absl::OkStatus();
}

absl::Status Model::Register(const proto::Variable& declared) {
  const std::string& name = declared.name();
  const bool counter = declared.kind() == proto::Variable::COUNTER;
  const bool in_state = declared.dtype() == kFloat32;
  if (name.empty() || !variable_index_.emplace(name, variables_.size()).second) {
    return BadVariable(name, "is declared twice; give each layer a name of its own");
  }
  const bool typed = counter ? declared.dtype() == kInt64 && CountOf(declared.dims()) == 1
                             : in_state || declared.kind() == proto::Variable::FIXED;
  if (!typed || DtypeBytes(declared.dtype()) == 0) {
    return BadVariable(name, "changes in training but is not float32; convert it with .float()");
  }
  const bool has_data = declared.unsaved() || !(in_state || counter);
  const int64_t bytes = has_data ? CountOf(declared.dims()) * DtypeBytes(declared.dtype()) : 0;
  if (std::ssize(declared.data()) != bytes) return BadVariable(name, "is malformed");
  variables_.push_back({.name = name,
                        .kind = declared.kind(),
                        .dims = {declared.dims().begin(), declared.dims().end()},
                        .in_state = in_state});
  return absl::OkStatus();
}

// Checks those that the graph declares.
absl::Status Model::DeclareVariablesOf(int index) {
  const Node& op = node(index);
  const auto dims =
      DimsByRole(op, shapes_[op.inputs().empty() ? 0 : op.inputs(0)], shapes_[index + 1].channels);
  if (op.variables_size() != std::ssize(dims)) {
    return absl::InvalidArgumentError(absl::StrCat("layer ", op.name(), " is malformed"));
  }
  for (int place = 0; place < op.variables_size(); ++place) {
    const std::string& name = op.variables(place);
    const auto role = static_cast<Role>(place);
    const bool is_norm = op.has_batch_norm() || op.has_group_norm();
    if (name.empty() && role == Role::kBias && !is_norm) continue;
    if (Find(name) == nullptr && complete_after_.empty()) {
      proto::Variable& declared = *graph_.add_variables();
      declared.set_name(name);
      declared.set_kind(role > Role::kBias ? proto::Variable::BUFFER : proto::Variable::TRAINED);
      declared.set_dtype(kFloat32);
      declared.mutable_dims()->Assign(dims[place].begin(), dims[place].end());
      ABSL_RETURN_IF_ERROR(Register(declared));
    }
    const Variable* variable = Find(name);
    if (variable == nullptr || !variable->in_state || variable->dims != dims[place]) {
      return BadVariable(name, "does not fit its layer; give each layer a name of its own");
    }
  }
  for (const std::string& name : NamesIn(op)) {
    const Variable* variable = Find(name);
    if (variable == nullptr || variable->kind == proto::Variable::COUNTER) {
      return BadVariable(name, "is not declared");
    }
  }
  return absl::OkStatus();
}

// Also fills in those that the graph leaves out.
absl::Status Model::CheckDims() {
  const auto settle = [](auto& dims, const Shape& shape) {
    if (dims.empty()) dims.Add(shape.channels);
    if (dims.size() == 1 && dims[0] != shape.size()) {
      dims.Add(shape.height);
      dims.Add(shape.width);
    }
    return CountOf(dims) == shape.size();
  };
  bool fit = settle(*graph_.mutable_input_dims(), shapes_.front());
  if (predicts()) {
    const int64_t trained_size = shapes_.back().size();
    ABSL_RETURN_IF_ERROR(Show(Purpose::kPrediction));
    fit = fit && settle(*graph_.mutable_prediction_dims(), shapes_.back()) &&
          (has_own_loss() || trained_size == shapes_.back().size());
  }
  if (fit && (predicts() || has_own_loss())) return absl::OkStatus();
  return absl::InvalidArgumentError("the model's output differs between training and evaluation");
}

absl::Status Model::LayOutState() {
  std::vector<std::vector<Variable*>> first_read_by(num_nodes());
  for (int index = 0; index < num_nodes(); ++index) {
    for (const Variable* read : VariablesOf(index)) {
      Variable& variable = variables_[read - variables_.data()];
      if (variable.readers.empty()) {
        variable.readers.begin = index;
        first_read_by[index].push_back(&variable);
      }
      variable.readers.end = index + 1;
    }
  }
  for (int index = 0; index < num_nodes(); ++index) {
    // Only a program can add to a gradient that another stage has begun.
    for (const Variable* read : VariablesOf(index)) {
      if (node(index).has_program() || read->readers.size() == 1) continue;
      return BadVariable(read->name, "belongs to two layers; give each a name of its own");
    }
  }

  const auto place = [&](Variable& variable) {
    variable.range = {.begin = state_size_, .end = state_size_ + CountOf(variable.dims)};
    state_size_ = RoundUp(variable.range.end, kStateAlignment);
  };
  for (Variable& variable : variables_) {
    if (variable.kind == proto::Variable::BUFFER) place(variable);
  }
  parameters_.begin = state_size_;
  complete_after_.resize(num_nodes());
  for (int index = num_nodes() - 1; index >= 0; --index) {
    for (Variable* variable : first_read_by[index]) {
      if (variable->trained()) place(*variable);
    }
    complete_after_[index] = state_size_;
  }
  parameters_.end = state_size_;
  for (Variable& variable : variables_) {
    if (variable.trained() && variable.readers.empty())
      return BadVariable(variable.name, "is unused");
    if (variable.kind == proto::Variable::FIXED && variable.in_state) place(variable);
  }

  if (state_size_ > kMaxStateFloats) {
    return absl::InvalidArgumentError(
        absl::StrCat("the model is past the limit of ", kMaxStateFloats, " parameters"));
  }
  return absl::OkStatus();
}

std::string Model::NamesOf(Range nodes) const {
  std::string names;
  for (auto index = static_cast<int>(nodes.begin); index < nodes.end; ++index) {
    const proto::Node& layer = node(index);
    if (layer.has_next_output() || layer.name().empty()) continue;
    absl::StrAppend(&names, names.empty() ? "" : ", ", layer.name());
  }
  return names;
}

}  // namespace podring
