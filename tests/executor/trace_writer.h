// Writes a model as ATen calls and imports it, as if PyTorch had traced it.
#pragma once

#include <concepts>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "executor/engine/torch_module.h"
#include "models/graph/calls.h"
#include "models/import/convert.h"

namespace podring {

// An argument of a call, from whatever it is in Python.
struct Term {
  // NOLINTBEGIN(google-explicit-constructor)
  Term() = default;
  Term(bool flag) : argument(FlagArg("", flag)) {}
  Term(std::integral auto number) : argument(IntegerArg("", number)) {}
  Term(double number) : argument(RealArg("", number)) {}
  Term(const char* text) : argument(TextArg("", text)) {}
  Term(proto::Argument argument) : argument(std::move(argument)) {}
  // NOLINTEND(google-explicit-constructor)

  proto::Argument argument;
};

inline Term List(const std::vector<Term>& items) {
  Term list;
  auto& listed = *list.argument.mutable_list()->mutable_items();
  for (const Term& item : items) *listed.Add() = item.argument;
  return list;
}

// So many for each sample of the batch.
inline Term Batch(int64_t times = 1) {
  Term size;
  size.argument.mutable_integer()->set_per_sample(times);
  return size;
}

class TraceWriter {
 public:
  using Dims = std::vector<int64_t>;

  Term Input(const Dims& dims, std::string_view dtype = kFloat32) {
    proto::Value& input = *trace_.add_inputs() = BatchValue(dtype, dims);
    input.set_id(values_);
    input.set_name("input" + std::to_string(values_));
    return ValueArg("", values_++);
  }

  Term Weight(const Dims& dims, bool trained = true, const std::string& role = "weight") {
    proto::Variable& variable = *trace_.add_variables();
    variable.set_name(std::to_string(trace_.variables_size()) + "." + role);
    variable.set_kind(trained ? proto::Variable::TRAINED : proto::Variable::FIXED);
    variable.set_dtype(kFloat32);
    variable.mutable_dims()->Assign(dims.begin(), dims.end());
    const std::vector<float> values(CountOf(dims), 0.25F);
    variable.set_data(values.data(), values.size() * sizeof(float));
    Term term;
    term.argument.set_variable(variable.name());
    return term;
  }

  std::vector<Term> Several(int results, const std::string& op,
                            const std::vector<Term>& arguments) {
    proto::Call& call = *trace_.mutable_training()->add_calls();
    call.set_op(op.find(':') == op.npos ? "aten::" + op : op);
    for (const Term& term : arguments) *call.add_arguments() = term.argument;
    std::vector<Term> terms;
    for (int i = 0; i < results; ++i) {
      call.add_results()->set_id(values_);
      terms.emplace_back(ValueArg("", values_++));
    }
    return terms;
  }
  Term operator()(const std::string& op, const std::vector<Term>& arguments) {
    return Several(1, op, arguments)[0];
  }

  proto::Graph Import(const Term& output) && {
    trace_.set_format_version(kTraceVersion);
    trace_.mutable_training()->add_outputs()->set_id(output.argument.value());
    *trace_.mutable_evaluation() = trace_.training();
    const auto analyzer = MakeTraceAnalyzer().value();
    for (proto::Call& call : *trace_.mutable_evaluation()->mutable_calls()) {
      analyzer->Complete(call);
      SwitchToEvaluation(call);
    }
    return ConvertTrace(std::move(trace_), *analyzer).value().graph();
  }

 private:
  proto::Trace trace_;
  int values_ = 0;
};

}  // namespace podring
