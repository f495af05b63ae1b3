#include "models/graph/model.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "common/text/quoted.h"

namespace podring {
namespace {

absl::Status BadVariable(const std::string& name, std::string_view fault) {
  return absl::InvalidArgumentError(absl::StrCat("the variable ", Quoted(name), " ", fault));
}

absl::Status Malformed(std::string_view part) {
  return absl::InvalidArgumentError(absl::StrCat(part, " is malformed; import the model again"));
}

absl::Status CheckIsBatch(const proto::Value& value, std::string_view role) {
  const std::optional<TensorType> type = SampleType(value);
  const std::string name = absl::StrCat("the ", role, " ", Quoted(value.name()));
  if (!type) return Malformed(name);
  if (type->size() <= kMaxValueFloats) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(name, " is past the limit of ", kMaxValueFloats, " values a sample"));
}

}  // namespace

absl::StatusOr<Model> Model::Create(proto::Graph graph, Purpose purpose) {
  Model model(std::move(graph));
  for (const proto::Variable& declared : model.graph_.variables()) {
    ABSL_RETURN_IF_ERROR(model.Register(declared));
  }
  for (const Purpose each : {Purpose::kScoring, Purpose::kPrediction, Purpose::kTraining}) {
    ABSL_RETURN_IF_ERROR(model.Show(each));
    model.RuleOutTables();
  }
  ABSL_RETURN_IF_ERROR(model.CheckOutputs());
  ABSL_RETURN_IF_ERROR(model.LayOutState());
  ABSL_RETURN_IF_ERROR(model.Show(purpose));
  return model;
}

const proto::Function& Model::function() const {
  if (training()) return graph_.training();
  return purpose_ == Purpose::kScoring && has_own_loss() ? graph_.scoring() : graph_.prediction();
}

int Model::NextVarying(int index) const {
  ++index;
  while (index < num_calls() && call(index).invariant()) ++index;
  return index;
}

bool Model::StandsAlone(int index) const {
  const proto::Call& own = call(index);
  const int next = NextVarying(index);
  const auto is_batch = [](const proto::Value& result) {
    const std::optional<TensorType> type = SampleType(result);
    return type && type->size() <= kMaxValueFloats;
  };
  return !own.invariant() && !own.joined() && (next >= num_calls() || !call(next).joined()) &&
         !own.no_grad() && own.reduction() == proto::Call::LOCAL && !own.results().empty() &&
         std::ranges::all_of(own.results(), is_batch);
}

std::optional<Lookup> Model::LookupAt(int index) const {
  std::optional<Lookup> lookup = LookupOf(call(index));
  if (!lookup || !StandsAlone(index)) return std::nullopt;
  const auto size_of_batch = [&](int id, std::initializer_list<DType> dtypes) -> int64_t {
    const std::optional<TensorType> type = SampleType(value(id));
    const bool varies = writer(id) < 0 || !call(writer(id)).invariant();
    return type && varies && std::ranges::count(dtypes, type->dtype) > 0 ? type->size() : 0;
  };
  const Variable& table = *Find(lookup->table);
  const int64_t ids = size_of_batch(lookup->ids, {DType::kInt64, DType::kInt32});
  const int64_t rows = lookup->pooling == Lookup::Pooling::kNone ? ids : 1;
  const bool fits =
      ids > 0 && table.in_state && table.kind != proto::Variable::BUFFER &&
      table.dims.size() == 2 &&
      size_of_batch(call(index).results(0).id(), {DType::kFloat32}) == rows * table.dims[1] &&
      (!lookup->factors || size_of_batch(*lookup->factors, {DType::kFloat32}) == ids);
  return fits ? lookup : std::nullopt;
}

std::vector<const Variable*> Model::tables() const {
  std::vector<const Variable*> tables;
  for (const Variable& variable : variables_) {
    if (variable.table) tables.push_back(&variable);
  }
  std::ranges::sort(tables, {}, [](const Variable* table) { return table->range.begin; });
  return tables;
}

void Model::RuleOutTables() {
  for (int index = 0; index < num_calls(); ++index) {
    if (LookupAt(index)) continue;
    for (const std::string& name : VariablesRead(call(index))) {
      variables_[variable_index_.at(name)].table = false;
    }
  }
}

const Variable* Model::Find(const std::string& name) const {
  const auto found = variable_index_.find(name);
  return found == variable_index_.end() ? nullptr : &variables_[found->second];
}

std::vector<const Variable*> Model::VariablesOf(std::span<const int> calls) const {
  std::vector<const Variable*> found;
  for (const int index : calls) {
    for (const std::string& name : VariablesRead(call(index))) found.push_back(Find(name));
  }
  std::ranges::sort(found);
  found.erase(std::ranges::unique(found).begin(), found.end());
  return found;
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
  const int64_t bytes = has_data ? WeightsIn(declared.dims()) * DtypeBytes(declared.dtype()) : 0;
  if (std::ssize(declared.data()) != bytes) return BadVariable(name, "is malformed");
  variables_.push_back({.name = name,
                        .kind = declared.kind(),
                        .dims = {declared.dims().begin(), declared.dims().end()},
                        .in_state = in_state,
                        .table = declared.kind() == proto::Variable::TRAINED});
  return absl::OkStatus();
}

absl::Status Model::Show(Purpose purpose) {
  purpose_ = purpose;
  values_.clear();
  for (const auto* given : {&graph_.inputs(), &graph_.labels()}) {
    for (const proto::Value& value : *given) {
      ABSL_RETURN_IF_ERROR(CheckIsBatch(value, "input"));
      if (!values_.emplace(value.id(), ValueFacts{value}).second) return Malformed("an input");
    }
  }
  for (int index = 0; index < num_calls(); ++index) ABSL_RETURN_IF_ERROR(AddCall(index));
  for (const proto::Value& output : function().outputs()) {
    ABSL_RETURN_IF_ERROR(CheckIsBatch(output, "output"));
    const auto found = values_.find(output.id());
    if (found == values_.end() || output.dtype() != kFloat32 ||
        SampleType(found->second.type) != SampleType(output)) {
      return Malformed("an output");
    }
    ++found->second.readers;
  }
  return absl::OkStatus();
}

absl::Status Model::AddCall(int index) {
  const proto::Call& added = call(index);
  for (const std::string& name : VariablesRead(added)) {
    const Variable* variable = Find(name);
    if (variable == nullptr || variable->kind == proto::Variable::COUNTER) {
      return BadVariable(name, "is not declared");
    }
  }
  for (const int id : ValuesRead(added)) {
    const auto found = values_.find(id);
    if (found == values_.end()) return Malformed(Describe(added));
    if (added.invariant() && (writer(id) < 0 || !call(writer(id)).invariant())) {
      return Malformed(Describe(added));
    }
    ++found->second.readers;
  }
  for (const proto::Value& result : added.results()) {
    if (!values_.emplace(result.id(), ValueFacts{.type = result, .writer = index}).second) {
      return Malformed(Describe(added));
    }
  }
  return absl::OkStatus();
}

absl::Status Model::CheckOutputs() const {
  if (graph_.inputs().empty() || graph_.training().outputs_size() != 1) {
    return Malformed("the graph");
  }
  const int64_t trained = SampleType(graph_.training().outputs(0))->size();
  if (!has_own_loss()) {
    if (predicts() && trained == CountOf(PredictionDims(graph_))) return absl::OkStatus();
    return absl::InvalidArgumentError("the model's output differs between training and evaluation");
  }
  const auto& scored = graph_.scoring().outputs();
  if (trained != 1 || scored.size() != (predicts() ? 2 : 1) || SampleType(scored[0])->size() != 1) {
    return absl::InvalidArgumentError("the model's loss is not one number for each sample");
  }
  return absl::OkStatus();
}

absl::Status Model::LayOutState() {
  for (int index = num_calls() - 1; index >= 0; --index) {
    for (const std::string& name : VariablesRead(call(index))) {
      Variable& variable = variables_[variable_index_.at(name)];
      variable.first_reader = index;
      ++variable.reads;
    }
  }
  const auto place = [&](Variable& variable) {
    variable.range = {.begin = state_size_, .end = state_size_ + WeightsIn(variable.dims)};
    state_size_ = RoundUp(variable.range.end, kStateAlignment);
  };
  std::vector<std::vector<Variable*>> first_read_by(num_calls());
  std::vector<Variable*> tables;
  for (Variable& variable : variables_) {
    if (variable.kind == proto::Variable::BUFFER) place(variable);
    if (!variable.trained()) continue;
    if (variable.reads == 0) return BadVariable(variable.name, "is unused");
    (variable.table ? tables : first_read_by[variable.first_reader]).push_back(&variable);
  }
  parameters_.begin = state_size_;
  for (int index = num_calls() - 1; index >= 0; --index) {
    for (Variable* variable : first_read_by[index]) place(*variable);
  }
  std::ranges::stable_sort(tables, {},
                           [](const Variable* table) { return WeightsIn(table->dims); });
  for (Variable* table : tables) place(*table);
  parameters_.end = state_size_;
  for (Variable& variable : variables_) {
    if (variable.kind == proto::Variable::FIXED && variable.in_state) place(variable);
  }
  if (state_size_ > kMaxStateFloats) {
    return absl::InvalidArgumentError(
        absl::StrCat("the model is past the limit of ", kMaxStateFloats, " parameters"));
  }
  return absl::OkStatus();
}

std::vector<int64_t> PredictionDims(const proto::Graph& graph) {
  const auto& outputs = graph.prediction().outputs();
  return outputs.empty() ? std::vector<int64_t>() : DimsOfSample(outputs[0]);
}

}  // namespace podring
