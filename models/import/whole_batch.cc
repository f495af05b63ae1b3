#include "models/import/whole_batch.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "models/graph/batch_totals.h"
#include "models/graph/calls.h"
#include "models/import/loss_calls.h"

namespace podring {
namespace {

// How a value relates to the batch.
enum class BatchRole : uint8_t {
  kCommon,    // The same on every slice: a constant, a parameter, a total or a function of those.
  kSamples,   // It has a part for each sample.
  kEstimate,  // The slices' values average to the whole batch's.
  kOther,
};

enum class BatchFold : uint8_t { kNone, kSum, kMean };

bool IsMatrixProduct(const proto::Call& call) {
  return IsOneOf(call, {"dot", "einsum", "inner", "matmul", "mm", "mv"});
}

// Whether the call reads the argument for more than its type and size.
bool ReadsValuesOf(const proto::Call& call, const proto::Argument& argument) {
  const std::string_view name = BaseName(call);
  if (name.starts_with("new_") || name.ends_with("_like")) return argument.name() != "self";
  return argument.name() != "other" || !(name.ends_with("_as") || name == "to");
}

// Whether the call is linear in the arguments that are estimates, which are these.
bool IsLinearIn(const proto::Call& call, const std::vector<std::string_view>& estimates) {
  if (IsOneOf(call, {"div", "true_divide"})) {
    return estimates.size() == 1 && estimates[0] == "self" &&
           !ArgumentOf(call, "rounding_mode").has_text();
  }
  if (IsOneOf(call, {"mul", "multiply"}) || IsMatrixProduct(call)) return estimates.size() == 1;
  return IsOneOf(
      call,
      {"_to_copy",  "add",        "alias",  "cat",       "clone",   "contiguous", "copy",
       "detach",    "expand",     "fill",   "flatten",   "index",   "index_put",  "masked_fill",
       "mean",      "nan_to_num", "neg",    "permute",   "reshape", "rsub",       "select",
       "slice",     "squeeze",    "stack",  "sub",       "sum",     "t",          "to",
       "transpose", "type_as",    "unbind", "unsqueeze", "where"});
}

// Whether the numbers among the call's arguments are operands, and not sizes or positions.
bool TakesOperands(const proto::Call& call) {
  if (call.results_size() != 1 || call.results(0).dtype().empty()) return false;
  // Integers for each sample are likely to be indices into the slice.
  if (BatchDims(call.results(0)) > 0 && !HoldsReals(call.results(0))) return false;
  return IsOneOf(
      call, {"add", "clamp", "clamp_max", "clamp_min", "div", "fill", "full", "full_like", "mul",
             "new_full", "pow", "rsub", "scalar_tensor", "sub", "true_divide"});
}

bool IsSizeOfTensor(const proto::Call& call) {
  return BaseName(call).ends_with("size") || BaseName(call).ends_with("numel");
}

double NumberIn(const proto::Argument& argument) {
  return argument.has_real() ? argument.real() : static_cast<double>(argument.integer().fixed());
}

class WholeBatchMarker {
 public:
  explicit WholeBatchMarker(const TraceAnalysis& analysis)
      : analysis_(analysis),
        marked_(analysis),
        types_(TypesOf(analysis)),
        last_id_(types_.rbegin()->first) {
    marked_.calls.clear();
    marked_.writes.clear();
    for (const auto& [id, type] : types_) {
      if (analysis.IsGiven(id)) facts_[id] = {.role = BatchRole::kSamples};
    }
  }

  std::optional<TraceAnalysis> Run() && {
    const std::vector<bool> of_loss = LossCalls(analysis_);
    for (size_t index = 0; index < analysis_.calls.size(); ++index) {
      proto::Call call = analysis_.calls[index];
      if (of_loss[index] && TakesOperands(call)) {
        for (proto::Argument& argument : *call.mutable_arguments()) CountWholeBatch(argument);
      }
      Classify(call, of_loss[index]);
      SpreadWrites(call, analysis_.writes[index]);
      Append(std::move(call), analysis_.writes[index]);
    }
    const BatchRole role = facts_[ScalarLoss(analysis_)].role;
    if (role == BatchRole::kSamples || role == BatchRole::kOther) return std::nullopt;

    std::set<int> totals;
    int64_t size = 0;
    for (const proto::Call& call : marked_.calls) {
      if (IsTotal(call)) totals.insert(call.results(0).id());
      size += TotalSize(call);
    }
    if (size > kMaxTotals) return std::nullopt;
    const std::vector<bool> feeding = CallsBehind(marked_, totals);
    for (size_t i = 0; i < feeding.size(); ++i) marked_.calls[i].set_feeds_total(feeding[i]);
    return std::move(marked_);
  }

 private:
  struct Facts {
    BatchRole role = BatchRole::kCommon;
    int round = 0;  // The last in which a total that it depends on is measured.
  };

  // What a call's arguments are.
  struct Reading {
    bool samples = false;
    bool other = false;
    std::vector<std::string_view> estimates;  // The names of those arguments.
    int round = 0;
  };

  void Append(proto::Call call, std::set<int> writes) {
    if (call.results_size() == 1 && call.results(0).dtype().empty()) {
      numbers_[call.results(0).id()] = call;
    }
    marked_.calls.push_back(std::move(call));
    marked_.writes.push_back(std::move(writes));
  }

  // Makes an operand such as x.shape[0] or 1 / x.numel() count the whole batch. The calls that
  // compute it are copied, since a reshape may need the slice's own number.
  void CountWholeBatch(proto::Argument& operand) {
    if (operand.integer().per_sample() != 0) operand.set_whole_batch(true);
    if (!operand.has_value() || !numbers_.contains(operand.value())) return;
    if (!whole_numbers_.contains(operand.value())) {
      proto::Call copy = numbers_.at(operand.value());
      for (proto::Argument& argument : *copy.mutable_arguments()) CountWholeBatch(argument);
      const int id = whole_numbers_[operand.value()] = ++last_id_;
      copy.mutable_results(0)->set_id(id);
      const Reading reading = Read(copy);
      facts_[id] = {.role = facts_[operand.value()].role, .round = reading.round};
      if (IsSizeOfTensor(copy) && reading.samples) MakeTotal(copy, BatchFold::kSum);
      Append(std::move(copy), {});
    }
    operand.set_value(whole_numbers_.at(operand.value()));
  }

  Reading Read(const proto::Call& call) {
    Reading reading;
    for (const proto::Argument& argument : call.arguments()) {
      const auto note = [&](const proto::Argument& item) {
        const Facts facts = item.has_value() ? facts_[item.value()] : Facts();
        reading.round = std::max(reading.round, facts.round);
        // What takes its shape from samples has a part for each of them too.
        const bool takes_shape = BaseName(call).ends_with("_like") || IsOneOf(call, {"expand_as"});
        const bool shaped_by_samples = takes_shape && facts.role == BatchRole::kSamples;
        if (!ReadsValuesOf(call, argument) && !shaped_by_samples) return;
        reading.samples = reading.samples || facts.role == BatchRole::kSamples;
        reading.other = reading.other || facts.role == BatchRole::kOther;
        if (facts.role == BatchRole::kEstimate) reading.estimates.push_back(argument.name());
      };
      note(argument);
      std::ranges::for_each(argument.list().items(), note);
    }
    return reading;
  }

  void Classify(proto::Call& call, bool of_loss) {
    const Reading reading = Read(call);
    for (const proto::Value& result : call.results()) {
      facts_[result.id()] = {.role = RoleOf(call, result, reading, of_loss),
                             .round = reading.round};
    }
    if (!of_loss || call.results().empty()) return;
    const BatchFold fold = FoldOf(call, reading);
    if (fold == BatchFold::kNone) return;
    const int id = call.results(0).id();
    if (call.results(0).requires_grad()) {
      facts_[id].role = BatchRole::kEstimate;
      if (fold == BatchFold::kSum) call.set_reduction(proto::Call::SCALED_SUM);
    } else if (call.results_size() == 1) {
      MakeTotal(call, fold);
    }
  }

  void MakeTotal(proto::Call& call, BatchFold fold) {
    Facts& facts = facts_[call.results(0).id()];
    facts = {.role = BatchRole::kCommon, .round = facts.round + 1};
    call.set_round(facts.round);
    call.set_reduction(fold == BatchFold::kSum ? proto::Call::TOTAL_OF_SUMS
                                               : proto::Call::TOTAL_OF_MEANS);
  }

  // Unless the call turns out to be a sum or a mean over the batch.
  BatchRole RoleOf(const proto::Call& call, const proto::Value& result, const Reading& reading,
                   bool of_loss) const {
    const int batch_dims = BatchDims(result);
    // The model's own layers may mix samples, as batch norm does. They stay as they are.
    if (!of_loss && batch_dims > 0) return BatchRole::kSamples;
    if (IsSizeOfTensor(call)) return BatchRole::kCommon;
    if (reading.other || batch_dims > 1) return BatchRole::kOther;
    if (reading.samples && RunsAlongBatch(call)) return BatchRole::kOther;
    if (!reading.estimates.empty()) {
      const bool linear = batch_dims == 0 && !reading.samples && HoldsReals(result) &&
                          IsLinearIn(call, reading.estimates);
      return linear ? BatchRole::kEstimate : BatchRole::kOther;
    }
    if (batch_dims == 1) return BatchRole::kSamples;
    if (!reading.samples) return BatchRole::kCommon;
    // The dims of what a mask selects do not show the batch.
    const bool selected = analysis_.irregular.contains(result.id()) && !result.dtype().empty() &&
                          !(IsOneOf(call, {"amax", "amin", "linalg_vector_norm", "logsumexp", "max",
                                           "median", "min", "norm", "prod", "std", "var"}) &&
                            ReducesSelection(call));
    return selected ? BatchRole::kSamples : BatchRole::kOther;
  }

  // Whether the call ranks, accumulates or normalizes along a dimension that has the samples.
  bool RunsAlongBatch(const proto::Call& call) const {
    if (!IsOneOf(call, {"argsort", "cummax", "cummin", "cumprod", "cumsum", "kthvalue",
                        "log_softmax", "logcumsumexp", "softmax", "sort", "topk"})) {
      return false;
    }
    const proto::Argument& input = call.arguments(0);
    if (!input.has_value()) return false;
    const proto::Value& type = *types_.at(input.value());
    int64_t dim = ArgumentOf(call, "dim").integer().fixed();
    if (dim < 0) dim += type.dims_size();
    if (dim < 0 || dim >= type.dims_size()) return false;
    return type.dims(static_cast<int>(dim)).per_sample() != 0 ||
           (dim == 0 && analysis_.irregular.contains(type.id()));
  }

  bool ReducesSelection(const proto::Call& call) const {
    const proto::Argument& input = call.arguments(0);
    return !input.has_value() || !types_.contains(input.value()) ||
           (!ArgumentOf(call, "other").has_value() &&
            ReducesFirstDim(call, *types_.at(input.value())));
  }

  BatchFold FoldOf(const proto::Call& call, const Reading& reading) {
    const proto::Value& result = call.results(0);
    if (IsOneOf(call, {"pow", "square"}) && norms_.contains(call.arguments(0).value())) {
      const double power = IsOneOf(call, {"pow"}) ? NumberIn(ArgumentOf(call, "exponent")) : 2;
      return power == norms_.at(call.arguments(0).value()) ? BatchFold::kSum : BatchFold::kNone;
    }
    if (!reading.samples || reading.other || !reading.estimates.empty() || BatchDims(result) > 0) {
      return BatchFold::kNone;
    }
    if (IsLossWith(call, kReduceSum)) return BatchFold::kSum;
    if (IsLossWith(call, kReduceMean)) return BatchFold::kMean;
    const bool regular = !analysis_.irregular.contains(result.id());
    if (IsMatrixProduct(call)) {
      return regular || IsOneOf(call, {"dot"}) ? BatchFold::kSum : BatchFold::kNone;
    }
    const bool is_norm = IsOneOf(call, {"linalg_vector_norm", "norm"});
    if (!(is_norm || IsOneOf(call, {"count_nonzero", "mean", "nansum", "sum"})) ||
        !(regular || ReducesSelection(call))) {
      return BatchFold::kNone;
    }
    if (!is_norm) return IsOneOf(call, {"mean"}) ? BatchFold::kMean : BatchFold::kSum;
    // The p-norm is no sum, but its p-th power is.
    const double order = norms_[result.id()] = NumberIn(call.arguments(1));
    return order == 1 ? BatchFold::kSum : BatchFold::kNone;
  }

  // What a call writes in place shows through every view of that storage.
  void SpreadWrites(const proto::Call& call, const std::set<int>& written) {
    if (written.empty() || call.results().empty()) return;
    const Facts result = facts_[call.results(0).id()];
    for (auto& [id, facts] : facts_) {
      if (!analysis_.storage.contains(id) || !written.contains(analysis_.storage.at(id))) continue;
      facts = {.role = std::max(facts.role, result.role),
               .round = std::max(facts.round, result.round)};
    }
  }

  const TraceAnalysis& analysis_;
  TraceAnalysis marked_;
  std::map<int, const proto::Value*> types_;
  int last_id_;
  std::map<int, Facts> facts_;          // By value.
  std::map<int, proto::Call> numbers_;  // The calls that return no tensor, by their results.
  std::map<int, int> whole_numbers_;    // The copies that CountWholeBatch has made of those.
  std::map<int, double> norms_;         // The order of each norm over the batch.
};

}  // namespace

std::optional<TraceAnalysis> ForWholeBatch(const TraceAnalysis& analysis) {
  return WholeBatchMarker(analysis).Run();
}

}  // namespace podring
