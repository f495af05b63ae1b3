#include "models/import/loss_calls.h"

#include <absl/log/absl_check.h>

#include <algorithm>

#include "models/graph/calls.h"

namespace podring {

std::vector<bool> CallsBehind(const TraceAnalysis& analysis, std::set<int> values,
                              std::set<int> storage) {
  const auto need_storage_of = [&](int id) {
    if (analysis.storage.contains(id)) storage.insert(analysis.storage.at(id));
  };
  for (const int id : values) need_storage_of(id);
  const auto is_needed = [&](const proto::Value& value) { return values.contains(value.id()); };
  const auto is_read = [&](int written) { return storage.contains(written); };
  std::vector<bool> behind(analysis.calls.size());
  for (size_t index = analysis.calls.size(); index-- > 0;) {
    const proto::Call& call = analysis.calls[index];
    behind[index] = std::ranges::any_of(call.results(), is_needed) ||
                    std::ranges::any_of(analysis.writes[index], is_read);
    if (!behind[index]) continue;
    for (const int id : ValuesRead(call)) {
      values.insert(id);
      need_storage_of(id);
    }
  }
  return behind;
}

int ScalarLoss(const TraceAnalysis& analysis) {
  ABSL_CHECK(analysis.loss && analysis.calls.back().results(0).id() == *analysis.loss);
  return analysis.calls.back().arguments(0).value();
}

std::vector<bool> LossCalls(const TraceAnalysis& analysis) {
  std::vector<bool> calls = CallsBehind(analysis, {ScalarLoss(analysis)});

  const std::vector<bool> model = CallsBehind(analysis, analysis.output_ids());
  for (size_t index = 0; index < calls.size(); ++index)
    calls[index] = calls[index] && !model[index];
  return calls;
}

std::map<int, const proto::Value*> TypesOf(const TraceAnalysis& analysis) {
  std::map<int, const proto::Value*> types;
  for (const proto::Value& input : analysis.inputs) types[input.id()] = &input;
  for (const proto::Value& label : analysis.labels) types[label.id()] = &label;
  for (const proto::Call& call : analysis.calls) {
    for (const proto::Value& result : call.results()) types[result.id()] = &result;
  }
  return types;
}

int BatchDims(const proto::Value& value) {
  return static_cast<int>(std::ranges::count_if(
      value.dims(), [](const proto::Size& dim) { return dim.per_sample() != 0; }));
}

bool HoldsReals(const proto::Value& value) {
  return value.dtype().starts_with('F') || value.dtype() == "BF16";
}

bool IsLossWith(const proto::Call& call, LossReduction reduction) {
  const proto::Argument& argument = ArgumentOf(call, "reduction");
  return argument.has_integer() && argument.integer().fixed() == reduction;
}

bool ReducesFirstDim(const proto::Call& call, const proto::Value& input) {
  const auto is_first = [&](const proto::Argument& dim) {
    return dim.integer().fixed() == 0 || dim.integer().fixed() == -input.dims_size();
  };
  const proto::Argument& dim = ArgumentOf(call, "dim");
  if (dim.has_integer()) return is_first(dim);
  return dim.list().items().empty() || std::ranges::any_of(dim.list().items(), is_first);
}

}  // namespace podring
