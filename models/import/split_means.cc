#include "models/import/split_means.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "models/graph/calls.h"
#include "models/import/loss_calls.h"

namespace podring {
namespace {

class MeanSplitter {
 public:
  MeanSplitter(const TraceAnalysis& analysis, bool target_is_class)
      : analysis_(analysis), types_(TypesOf(analysis)), last_id_(types_.rbegin()->first) {
    if (target_is_class && !analysis.labels.empty()) classes_.insert(analysis.labels[0].id());
  }

  std::optional<proto::Trace::Function> Run() && {
    const std::vector<bool> of_loss = LossCalls(analysis_);
    for (size_t index = 0; index < analysis_.calls.size(); ++index) {
      const proto::Call& call = analysis_.calls[index];
      TrackClasses(call);
      if (!of_loss[index] || !Split(call)) *function_.add_calls() = call;
    }
    if (function_.calls_size() == std::ssize(analysis_.calls)) return std::nullopt;
    function_.mutable_outputs()->Assign(analysis_.outputs.begin(), analysis_.outputs.end());
    function_.set_loss(*analysis_.loss);
    return std::move(function_);
  }

 private:
  using Argument = proto::Argument;

  static void SetReduction(proto::Call& call, LossReduction reduction) {
    std::ranges::find(*call.mutable_arguments(), "reduction", &Argument::name)
        ->mutable_integer()
        ->set_fixed(reduction);
  }

  bool HoldsClasses(const Argument& argument) const {
    return argument.has_value() && classes_.contains(argument.value());
  }

  bool IsFloat(const Argument& argument) const {
    return argument.has_value() && HoldsReals(*types_.at(argument.value()));
  }

  bool IsSelection(const Argument& argument) const {
    return argument.has_value() && analysis_.irregular.contains(argument.value());
  }

  // A dataset's classes are never negative, so the default ignore_index leaves out none of them.
  void TrackClasses(const proto::Call& call) {
    static const std::set<std::string_view> copies = {
        "_to_copy", "clone", "contiguous", "flatten", "reshape", "squeeze", "to"};
    if (copies.contains(BaseName(call)) && HoldsClasses(call.arguments(0))) {
      classes_.insert(call.results(0).id());
    }
  }

  bool Split(const proto::Call& call) {
    if (call.results().empty() || call.arguments().empty()) return false;
    current_ = &call;
    const Argument& input = call.arguments(0);
    const Argument& target = ArgumentOf(call, "target");
    const Argument& ignored = ArgumentOf(call, "ignore_index");
    const bool is_mean_loss = IsLossWith(call, kReduceMean) && BaseName(call) != "ctc_loss";
    if (is_mean_loss && ignored.has_integer() && !IsFloat(target)) {
      const Argument& weight = ArgumentOf(call, "weight");
      const bool weighted = weight.has_value() || weight.has_variable();
      if (!weighted && ignored.integer().fixed() < 0 && HoldsClasses(target)) return false;
      if (!weighted && IsLossOfTokens(call)) {
        SumTokensBySample(call);
        return true;
      }
      const Argument sum = Reduced(call, kReduceSum);
      Argument counted = Add("aten::ne.Scalar", {target, ignored});
      if (weighted) {
        const Argument classes =
            Add("aten::to.dtype", {target, IntegerArg("", static_cast<int>(DType::kInt64))});
        const Argument weights =
            Add("aten::take", {weight, Add("aten::mul.Tensor", {classes, counted})});
        counted = Add("aten::mul.Tensor", {weights, counted});
      }
      Divide(sum, Add("aten::sum", {counted}));
      return true;
    }
    if (is_mean_loss && IsSelection(input)) {
      DivideSumByCount(Reduced(call, kReduceNone), {}, {});
      return true;
    }
    if (BaseName(call) == "mean" && IsSelection(input) &&
        ReducesFirstDim(call, *types_.at(input.value()))) {
      DivideSumByCount(input, ArgumentOf(call, "dim"), ArgumentOf(call, "keepdim"));
      return true;
    }
    if (BaseName(call) == "nanmean" && input.has_value() &&
        ReducesFirstDim(call, *types_.at(input.value()))) {
      const Argument& dims = ArgumentOf(call, "dim");
      const Argument& keep_dims = ArgumentOf(call, "keepdim");
      const Argument sum = Add("aten::nansum", {input, dims, keep_dims});
      const Argument is_number = Add("aten::eq.Tensor", {input, input});
      Divide(sum, Add("aten::sum.dim_IntList", {is_number, dims, keep_dims}));
      return true;
    }
    return false;
  }

  // As a language model's.
  bool IsLossOfTokens(const proto::Call& call) const {
    constexpr int64_t kFewestClasses = 32;
    const Argument& input = call.arguments(0);
    const Argument& target = ArgumentOf(call, "target");
    if (BaseName(call) != "cross_entropy_loss" || !input.has_value() || !target.has_value() ||
        IsSelection(input) || IsSelection(target)) {
      return false;
    }
    const proto::Value& classes = *types_.at(target.value());
    const std::vector<int64_t> scores = DimsAt(*types_.at(input.value()), /*batch=*/1);
    return BatchDims(classes) == 1 && CountOf(DimsAt(classes, 1)) > 1 &&
           CountOf(DimsAt(classes, 2)) == 2 * CountOf(DimsAt(classes, 1)) &&
           scores.at(1) >= kFewestClasses;
  }

  // With a row of losses for each sample, a stage may end before the sums over the batch. The
  // costly part then runs on a tuned stage.
  void SumTokensBySample(const proto::Call& loss) {
    Argument rows = IntegersArg("", {0, -1});
    rows.mutable_list()->mutable_items(0)->mutable_integer()->set_per_sample(1);
    const Argument losses = Add("aten::reshape", {Reduced(loss, kReduceNone), rows});
    const Argument is_counted =
        Add("aten::ne.Scalar", {ArgumentOf(loss, "target"), ArgumentOf(loss, "ignore_index")});
    const Argument counted = Add("aten::reshape", {is_counted, rows});
    const Argument sum = Add("aten::sum", {losses});
    Divide(sum, Add("aten::sum", {counted}));
  }

  // The result of a loss under another reduction.
  Argument Reduced(const proto::Call& loss, LossReduction reduction) {
    proto::Call& call = *function_.add_calls() = loss;
    SetReduction(call, reduction);
    return Renumber(*call.mutable_results(0));
  }

  void DivideSumByCount(const Argument& values, const Argument& dims, Argument keep_dims) {
    keep_dims.set_flag(keep_dims.flag());
    const Argument sum = Add("aten::sum.dim_IntList", {values, dims, keep_dims});
    const Argument ones = Add("aten::ones_like", {values});
    Divide(sum, Add("aten::sum.dim_IntList", {ones, dims, keep_dims}));
  }

  // The quotient takes the place of the mean.
  void Divide(const Argument& sum, const Argument& count) {
    const Argument is_empty = Add("aten::eq.Scalar", {count, IntegerArg("", 0)});
    Add("aten::div.Tensor", {sum, Add("aten::add.Tensor", {count, is_empty})});
    function_.mutable_calls()->rbegin()->mutable_results(0)->set_id(current_->results(0).id());
  }

  Argument Add(const char* op, std::vector<Argument> arguments) {
    proto::Call& call = *function_.add_calls();
    call.set_op(op);
    call.set_module(current_->module());
    call.set_no_grad(current_->no_grad());
    for (Argument& argument : arguments) {
      argument.clear_name();
      *call.add_arguments() = std::move(argument);
    }
    return Renumber(*call.add_results());
  }

  Argument Renumber(proto::Value& result) {
    result.set_id(++last_id_);
    return ValueArg("", last_id_);
  }

  const TraceAnalysis& analysis_;
  std::map<int, const proto::Value*> types_;

  int last_id_;
  std::set<int> classes_;                 // The values that are the dataset's classes.
  const proto::Call* current_ = nullptr;  // The mean that is being split.
  proto::Trace::Function function_;
};

}  // namespace

std::optional<proto::Trace::Function> SplitMeans(const TraceAnalysis& analysis,
                                                 bool target_is_class) {
  return MeanSplitter(analysis, target_is_class).Run();
}

}  // namespace podring
