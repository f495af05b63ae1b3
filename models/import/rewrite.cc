#include "models/import/rewrite.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <ranges>

#include "models/graph/calls.h"
#include "models/graph/lookups.h"

namespace podring {
namespace {

using Function = proto::Trace::Function;

void KeepCalls(Function& function, absl::FunctionRef<bool(const proto::Call&)> keep) {
  auto& calls = *function.mutable_calls();
  calls.erase(std::remove_if(calls.begin(), calls.end(), std::not_fn(keep)), calls.end());
}

std::set<int> AllValuesRead(const Function& function) {
  std::set<int> read = {function.loss()};
  for (const proto::Value& output : function.outputs()) read.insert(output.id());
  for (const proto::Call& call : function.calls()) {
    for (const int id : ValuesRead(call)) read.insert(id);
  }
  return read;
}

// Appends op(value, ...) with arguments that are yet to be completed.
proto::Call& AppendCall(Function& function, const char* op, int value) {
  int last_id = 0;
  for (const proto::Call& call : function.calls()) {
    for (const proto::Value& result : call.results()) last_id = std::max(last_id, result.id());
  }
  proto::Call& call = *function.add_calls();
  call.set_op(op);
  call.add_arguments()->set_value(value);
  call.add_results()->set_id(last_id + 1);
  return call;
}

}  // namespace

void DropAssertions(Function& function) {
  for (int before = -1; before != function.calls_size();) {
    before = function.calls_size();
    const std::set<int> read = AllValuesRead(function);
    KeepCalls(function, [&](const proto::Call& call) {
      if (call.op().starts_with("python::")) {
        return !call.results().empty() && read.contains(call.results(0).id());
      }
      return !BaseName(call).starts_with("_assert") && !BaseName(call).starts_with("sym_constrain");
    });
  }
}

std::string_view FedDtype(const proto::Value& input) {
  if (input.dtype() == "BOOL") return input.dtype();
  return input.dtype().starts_with('I') ? kInt64 : kFloat32;
}

void CastInput(Function& function, const proto::Value& input) {
  if (input.dtype() == FedDtype(input)) return;
  proto::Call& cast = AppendCall(function, "aten::to.dtype", input.id());
  *cast.add_arguments() = IntegerArg("", static_cast<int>(ParseDType(input.dtype())));
  auto& calls = *function.mutable_calls();
  std::rotate(calls.pointer_begin(), calls.pointer_end() - 1, calls.pointer_end());
  for (proto::Call& call : calls | std::views::drop(1)) {
    ForEachArgument(&call, [&](proto::Argument& argument) {
      if (argument.has_value() && argument.value() == input.id()) {
        argument.set_value(cast.results(0).id());
      }
    });
  }
}

void SpreadLoss(Function& function) {
  if (!function.has_loss()) return;
  proto::Call& expand = AppendCall(function, "aten::expand", function.loss());
  expand.add_arguments()->mutable_list()->add_items()->mutable_integer()->set_per_sample(1);
  function.set_loss(expand.results(0).id());
}

std::map<std::string, int64_t> ExtractCounters(Function& function, const VariableList& variables) {
  // The value of each variable that may be one.
  std::map<std::string, int64_t> integers;
  for (const proto::Variable& variable : variables) {
    if (variable.dtype() != kInt64 || CountOf(variable.dims()) != 1) continue;
    std::memcpy(&integers[variable.name()], variable.data().data(), sizeof(int64_t));
  }
  const auto names = std::views::keys(integers);
  std::set<std::string> candidates(names.begin(), names.end());
  // torch.jit.trace saves the step as a tensor, which must then stay as it is.
  const auto step_of = [&](const proto::Argument& step) -> std::optional<int64_t> {
    if (step.has_integer() && step.integer().per_sample() == 0) return step.integer().fixed();
    if (!integers.contains(step.variable())) return std::nullopt;
    candidates.erase(step.variable());
    return integers.at(step.variable());
  };
  // A module that runs twice adds to the result of its first addition.
  std::map<int, std::string> counted_as;
  const auto counter_in = [&](const proto::Argument& argument) {
    if (!argument.has_value()) return argument.variable();
    return counted_as.contains(argument.value()) ? counted_as.at(argument.value()) : std::string();
  };
  std::map<std::string, int64_t> counters;
  for (const proto::Call& call : function.calls()) {
    const std::string name = counter_in(ArgumentOf(call, "self"));
    const std::optional<int64_t> step = step_of(ArgumentOf(call, "other"));
    if (BaseName(call) == "add_" && candidates.contains(name) && call.results_size() == 1 && step) {
      counted_as[call.results(0).id()] = name;
      counters[name] += *step * ArgumentOf(call, "alpha").integer().fixed();
      continue;
    }
    ForEachArgument(call, [&](const proto::Argument& read) { candidates.erase(counter_in(read)); });
  }
  std::erase_if(counters, [&](const auto& counter) { return !candidates.contains(counter.first); });
  KeepCalls(function, [&](const proto::Call& call) {
    return !counters.contains(counter_in(ArgumentOf(call, "self")));
  });
  return counters;
}

void GroupBags(Function& function) {
  const std::set<int> read = AllValuesRead(function);
  std::map<int, const proto::Call*> writers;
  const auto writer_of = [&](const proto::Argument& argument) -> const proto::Call& {
    const auto found = argument.has_value() ? writers.find(argument.value()) : writers.end();
    return found == writers.end() ? proto::Call::default_instance() : *found->second;
  };
  const auto unflattened = [&](proto::Argument argument) {
    const proto::Argument& source = ArgumentOf(writer_of(argument), "self");
    if (IsOneOf(writer_of(argument), {"reshape", "flatten"}) && source.has_value()) {
      argument.set_value(source.value());
    }
    return argument;
  };
  for (proto::Call& call : *function.mutable_calls()) {
    for (const proto::Value& result : call.results()) writers[result.id()] = &call;
    const auto argument = [&](std::string_view name) { return ArgumentOf(call, name); };
    const auto is_read = [&](const proto::Value& result) { return read.contains(result.id()); };
    const proto::Call& offsets = writer_of(argument("offsets"));
    const bool stepped = offsets.op() == "aten::arange.start_step";
    const int64_t length = stepped ? IntegerOf(ArgumentOf(offsets, "step")).value_or(0) : 1;
    if (BaseName(call) != "embedding_bag" || BaseName(offsets) != "arange" || length < 1 ||
        (offsets.op() != "aten::arange" && IntegerOf(ArgumentOf(offsets, "start")) != 0) ||
        argument("include_last_offset").flag() || argument("scale_grad_by_freq").flag() ||
        std::ranges::any_of(call.results() | std::views::drop(1), is_read)) {
      continue;
    }
    const std::vector arguments = {
        argument("weight"),
        unflattened(argument("indices")),
        IntegerArg("length", length),
        argument("mode"),
        argument("sparse"),
        unflattened(argument("per_sample_weights")),
        IntegerArg("padding_idx", IntegerOf(argument("padding_idx")).value_or(-1))};
    call.set_op(kEmbeddingBag);
    call.mutable_arguments()->Assign(arguments.begin(), arguments.end());
    call.mutable_results()->DeleteSubrange(1, call.results_size() - 1);
  }
}

bool WasTracedForEvaluation(const Function& function) {
  bool has_modes = false;
  for (const proto::Call& call : function.calls()) {
    const proto::Argument& mode = ArgumentOf(call, ModeFlag(call));
    if (mode.flag() || ArgumentOf(call, "dropout_p").real() > 0) return false;
    has_modes = has_modes || mode.has_flag();
  }
  return has_modes;
}

void FreeBatchSize(Function& function, int64_t batch) {
  for (proto::Call& call : *function.mutable_calls()) {
    if (BaseName(call) != "reshape" || !call.arguments(0).has_value()) continue;
    auto& dims = *call.mutable_arguments(1)->mutable_list()->mutable_items();
    if (dims.empty() || dims[0].integer().fixed() != batch) continue;
    dims[0].mutable_integer()->set_fixed(0);
    dims[0].mutable_integer()->set_per_sample(1);
  }
}

}  // namespace podring
