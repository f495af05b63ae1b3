#include "executor/engine/ops/fused/lowering.h"

#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <string>

#include "executor/engine/ops/activations.h"

namespace podring::tuned {
namespace {

// A parameter takes a whole vector for each of its values.
constexpr int64_t kMaxRepeatedWeights = 4096;

class Lowering : Program {
 public:
  explicit Lowering(const Model& model) : model_(model) {}

  Program Run(std::span<const int> calls, std::span<const int> wanted) && {
    for (const int index : calls) {
      if (!model_.call(index).invariant()) Translate(model_.call(index));
    }
    for (const int id : wanted) {
      View view = values_.at(id);
      const Slot& slot = slots[view.slot];
      const bool fills_slot = !slot.input && slot.variable == nullptr && slot.constant.empty() &&
                              slot.size == view.map.size() && view.map.IsIdentity() &&
                              std::ranges::count(outputs, view.slot) == 0;
      outputs.push_back(fills_slot ? view.slot : Unary(kActivation, view).slot);
    }
    return std::move(*this);
  }

 private:
  using enum Program::Code;
  using Call = proto::Call;

  static bool Has(const Call& call, std::string_view name) {
    return ArgumentOf(call, name).kind_case() != proto::Argument::KIND_NOT_SET;
  }
  static Dims DimsOf(const proto::Value& value) {
    const std::optional<Dims> dims = MappedDims(value);
    Require(dims && value.dtype() == kFloat32);
    return *dims;
  }

  View Read(const Call& call, std::string_view name) { return Read(ArgumentOf(call, name)); }
  View Read(const proto::Argument& argument) {
    if (const std::optional<double> number = NumberOf(argument)) return Number(*number);
    if (const std::optional<Integers> integers = IntegersOf(model_, argument)) {
      Slot slot;
      for (int64_t i = 0; i < integers->map.size(); ++i) {
        slot.constant.push_back(static_cast<float>((*integers)[i]));
      }
      return Add(std::move(slot), integers->map.dims);
    }
    if (const Variable* variable = model_.Find(argument.variable())) {
      Require(variable->in_state && variable->kind != proto::Variable::BUFFER &&
              variable->range.size() <= kMaxRepeatedWeights);
      if (!variables_.contains(variable)) {
        variables_[variable] = Add({.variable = variable}, variable->dims);
      }
      return variables_.at(variable);
    }
    Require(argument.has_value());
    const int id = argument.value();
    if (values_.contains(id)) return values_.at(id);
    if (model_.writer(id) < 0 || !model_.call(model_.writer(id)).invariant()) {
      return values_[id] = Add({.input = id}, DimsOf(model_.value(id)));
    }
    Translate(model_.call(model_.writer(id)));
    return values_.at(id);
  }

  // Of the call's first argument. Samples may not meet, so the batch is never among them.
  Dims Axes(const Call& call, const View& x) const {
    const proto::Argument& given = ArgumentOf(call, "dim");
    const proto::Argument& first = call.arguments(0);
    const bool batch = first.has_value() && SampleDims(model_.value(first.value()));
    Dims axes;
    if (!given.has_list()) axes.push_back(AxisOf(given, x.map.rank()).value_or(-1));
    for (const auto& item : given.list().items())
      axes.push_back(AxisOf(item, x.map.rank()).value_or(-1));
    Require(!axes.empty() && std::ranges::min(axes) >= (batch ? 1 : 0));
    return axes;
  }

  void Translate(const Call& call) {
    Require(call.op().starts_with("aten::") && !call.arguments().empty() && !call.no_grad() &&
            !call.random() && !call.mixes_samples());
    // The stage answers for the gradients of all that its calls name, even if only for their dims.
    ForEachArgument(call, [&](const proto::Argument& argument) {
      if (argument.has_value() || argument.has_variable()) Read(argument);
    });
    for (int i = 0; i < call.results_size(); ++i) {
      const Dims dims = DimsOf(call.results(i));
      View result = Compute(call, i, dims);
      Require(result.map.size() == CountOf(dims));
      result.map.dims = dims;
      values_[call.results(i).id()] = std::move(result);
    }
  }

  View Compute(const Call& call, int result, const Dims& dims) {
    if (IsOneOf(call, {"cat", "concat", "concatenate", "stack"})) return Join(call, dims);
    if (IsOneOf(call, {"einsum"})) return Einsum(call);
    const View x = Read(call.arguments(0));
    if (std::optional<IndexMap> view = ViewOf(model_, call, result, x.map)) {
      return {.slot = x.slot, .map = *std::move(view)};
    }
    for (const auto family : {&Lowering::OfOne, &Lowering::OfTwo, &Lowering::OfRows}) {
      if (std::optional<View> computed = (this->*family)(call, x)) return *std::move(computed);
    }
    Require(IsOneOf(call, {"matmul", "bmm", "mm", "mv", "linear"}));
    return Product(call, x);
  }

  std::optional<View> OfOne(const Call& call, const View& x) {
    const auto is = [&](std::string_view name) { return IsOneOf(call, {name}); };
    static constexpr std::pair<std::string_view, Code> kCodes[] = {
        {"detach", kDetach}, {"exp", kExp},   {"log", kLog},
        {"log1p", kLog1p},   {"sqrt", kSqrt}, {"abs", kAbs}};
    for (const auto& [name, code] : kCodes) {
      if (is(name)) return Unary(code, x);
    }
    if (const auto activation = ActivationOf(call)) return Unary(kActivation, x, *activation);
    if (is("neg")) return Binary(kMultiply, x, Number(-1));
    if (is("reciprocal")) return Binary(kDivide, Number(1), x);
    if (is("rsqrt")) return Binary(kDivide, Number(1), Unary(kSqrt, x));
    const double power = is("pow") ? NumberOf(ArgumentOf(call, "exponent")).value_or(0) : 0;
    if (is("square") || power == 2) return Binary(kMultiply, x, x);
    if (power == 3) return Binary(kMultiply, Binary(kMultiply, x, x), x);
    return power == 0.5 ? std::optional(Unary(kSqrt, x)) : std::nullopt;
  }

  std::optional<View> OfTwo(const Call& call, const View& x) {
    if (IsOneOf(call, {"clamp", "clip", "clamp_min", "clamp_max"})) {
      const View raised = Has(call, "min") ? Binary(kAtLeast, x, Read(call, "min")) : x;
      return Has(call, "max") ? Binary(kAtMost, raised, Read(call, "max")) : raised;
    }
    if (!IsOneOf(call, {"add", "sub", "rsub", "mul", "div"})) return std::nullopt;
    const View y = Read(call, "other");
    Require(!Has(call, "rounding_mode"));
    if (IsOneOf(call, {"mul", "div"}))
      return Binary(IsOneOf(call, {"mul"}) ? kMultiply : kDivide, x, y);
    const bool reversed = IsOneOf(call, {"rsub"});
    View second = reversed ? x : y;
    if (NumberOf(ArgumentOf(call, "alpha")) != 1)
      second = Binary(kMultiply, second, Read(call, "alpha"));
    return Binary(IsOneOf(call, {"add"}) ? kAdd : kSubtract, reversed ? y : x, second);
  }

  std::optional<View> OfRows(const Call& call, const View& x) {
    if (IsOneOf(call, {"sum"})) return Reduce(kSum, x, Axes(call, x));
    if (IsOneOf(call, {"mean"})) return Mean(x, Axes(call, x));
    if (IsOneOf(call, {"linalg_vector_norm"}) && NumberOf(ArgumentOf(call, "ord")) == 2) {
      return Norm(x, Axes(call, x));
    }
    if (IsOneOf(call, {"softmax", "log_softmax"})) {
      const Dims axes = Axes(call, x);
      const View shifted = Binary(kSubtract, x, Reduce(kMax, x, axes));
      const View powers = Unary(kExp, shifted);
      const View sum = Reduce(kSum, powers, axes);
      return IsOneOf(call, {"softmax"}) ? Binary(kDivide, powers, sum)
                                        : Binary(kSubtract, shifted, Unary(kLog, sum));
    }
    if (IsOneOf(call, {"cosine_similarity"})) {
      const Dims axes = Axes(call, x);
      const View y = Read(call, "x2");
      Require(x.map.dims == y.map.dims);
      const auto unit = [&](const View& v) {
        return Binary(kDivide, v, Binary(kAtLeast, Norm(v, axes), Read(call, "eps")));
      };
      const View first = unit(x);
      return Reduce(kSum, Binary(kMultiply, first, unit(y)), axes);
    }
    return IsOneOf(call, {"layer_norm"}) ? std::optional(LayerNorm(call, x)) : std::nullopt;
  }

  View Mean(const View& x, const Dims& axes) {
    const View sum = Reduce(kSum, x, axes);
    return Binary(kDivide, sum, Number(static_cast<double>(x.map.size()) / sum.map.size()));
  }

  View Norm(const View& x, const Dims& axes) {
    return Unary(kNorm, Reduce(kSum, Binary(kMultiply, x, x), axes));
  }

  View LayerNorm(const Call& call, const View& x) {
    Dims axes(ArgumentOf(call, "normalized_shape").list().items_size());
    Require(std::ssize(axes) < x.map.rank());
    std::iota(axes.begin(), axes.end(), x.map.rank() - std::ssize(axes));
    const View centered = Binary(kSubtract, x, Mean(x, axes));
    const View variance = Mean(Binary(kMultiply, centered, centered), axes);
    const View deviation = Unary(kSqrt, Binary(kAdd, variance, Read(call, "eps")));
    View y = Binary(kMultiply, centered, Binary(kDivide, Number(1), deviation));
    if (Has(call, "weight")) y = Binary(kMultiply, y, Read(call, "weight"));
    return Has(call, "bias") ? Binary(kAdd, y, Read(call, "bias")) : y;
  }

  View Join(const Call& call, const Dims& dims) {
    View whole = Add({}, dims);
    const std::optional<int64_t> axis = AxisOf(ArgumentOf(call, "dim"), whole.map.rank());
    Require(axis.has_value());
    int64_t first = 0;
    for (const proto::Argument& item : ArgumentOf(call, "tensors").list().items()) {
      const View part = Read(item);
      const int64_t length = part.map.size() / (whole.map.size() / dims[*axis]);
      Require(first + length <= dims[*axis]);
      Copy(part, {.slot = whole.slot, .map = whole.map.Slice(*axis, first, length)});
      first += length;
    }
    return whole;
  }

  // By torch.matmul's rules.
  View Product(const Call& call, const View& x) {
    constexpr std::string_view kLeading = "abcdefgh";
    Require(call.arguments_size() >= 2);
    const View y = Read(call.arguments(1));
    const int64_t most = std::max(x.map.rank(), y.map.rank());
    Require(std::min(x.map.rank(), y.map.rank()) >= 1 && most <= std::ssize(kLeading));
    const auto leading = [&](int64_t rank) {
      return std::string(kLeading.substr(kLeading.size() - std::max<int64_t>(rank - 2, 0)));
    };
    const std::string row = x.map.rank() > 1 ? "m" : "";
    const std::string column = y.map.rank() > 1 ? "n" : "";
    const std::string matrix = IsOneOf(call, {"linear"}) ? column + "k" : "k" + column;
    const View product = Contract(x, leading(x.map.rank()) + row + "k", y,
                                  leading(y.map.rank()) + matrix, leading(most) + row + column);
    return Has(call, "bias") ? Binary(kAdd, product, Read(call, "bias")) : product;
  }

  View Einsum(const Call& call) {
    const auto& tensors = ArgumentOf(call, "tensors").list().items();
    const std::string equation =
        absl::StrReplaceAll(ArgumentOf(call, "equation").text(), {{" ", ""}, {"->", ","}});
    const std::vector<std::string_view> axes = absl::StrSplit(equation, ',');
    Require(tensors.size() == 2 && axes.size() == 3 && equation.find('.') == equation.npos);
    const View x = Read(tensors[0]);
    return Contract(x, axes[0], Read(tensors[1]), axes[1], axes[2]);
  }

  const Model& model_;
  std::map<int, View> values_;  // By id.
  std::map<const Variable*, View> variables_;
};

}  // namespace

std::optional<Program> Lower(const Model& model, std::span<const int> calls,
                             std::span<const int> outputs) try {
  return Lowering(model).Run(calls, outputs);
} catch (const Program::Unsupported&) {
  return std::nullopt;
}

}  // namespace podring::tuned
