#include "executor/engine/ops/op.h"

#include <algorithm>

namespace podring {
namespace {

std::optional<CallView::Dims> FloatBatchDims(const proto::Value& value) {
  const std::optional<TensorType> type = SampleType(value);
  if (!type || type->dtype != DType::kFloat32 || type->size() > kMaxValueFloats)
    return std::nullopt;
  return type->dims;
}

}  // namespace

std::optional<CallView> CallView::At(const Model& model, int index, Target target) {
  if (index == model.num_calls()) return std::nullopt;
  const proto::Call& call = model.call(index);
  if (!model.StandsAlone(index) || !call.op().starts_with("aten::") || call.results_size() != 1 ||
      call.arguments().empty() || model.readers(call.results(0).id()) == 0) {
    return std::nullopt;
  }
  CallView view(model, index, target);
  const auto& listed = call.arguments(0).list().items();
  const proto::Argument& first = listed.empty() ? call.arguments(0) : listed[0];
  const std::optional<Dims> input = view.BatchDims(first);
  const std::optional<Dims> output = FloatBatchDims(call.results(0));
  if (!input || !output) return std::nullopt;
  view.input_id_ = first.value();
  view.input_ = *input;
  view.output_ = *output;
  return view;
}

int CallView::Square(std::string_view name, int if_empty) const {
  const auto& items = Arg(name).list().items();
  if (items.empty()) return if_empty;
  const int64_t first = items[0].integer().fixed();
  const bool same = std::ranges::all_of(items, [&](const proto::Argument& item) {
    return item.has_integer() && item.integer().fixed() == first &&
           item.integer().per_sample() == 0;
  });
  return same && first >= 0 && first <= kMaxWindow ? static_cast<int>(first) : -1;
}

std::optional<CallView::Dims> CallView::BatchDims(const proto::Argument& argument) const {
  if (!argument.has_value()) return std::nullopt;
  const int writer = model_->writer(argument.value());
  if (writer >= 0 && model_->call(writer).invariant()) return std::nullopt;
  return FloatBatchDims(model_->value(argument.value()));
}

const Variable* CallView::Parameter(std::string_view name) const {
  const Variable* variable = model_->Find(Arg(name).variable());
  const bool fits =
      variable != nullptr && variable->in_state && variable->kind != proto::Variable::BUFFER;
  return fits ? variable : nullptr;
}

const Variable* CallView::OwnVariable(std::string_view name) const {
  const Variable* variable = model_->Find(Arg(name).variable());
  if (variable == nullptr || !variable->in_state) return nullptr;
  const bool only_read = !training() || variable->kind == proto::Variable::FIXED;
  return only_read || variable->reads == 1 ? variable : nullptr;
}

bool CallView::HasWeights(const Dims& weight) const {
  const auto has = [&](std::string_view name, const Dims& dims) {
    const Variable* variable = OwnVariable(name);
    return variable != nullptr && variable->kind != proto::Variable::BUFFER &&
           variable->dims == dims;
  };
  return !output_.empty() && has("weight", weight) &&
         (Arg("bias").kind_case() == proto::Argument::KIND_NOT_SET || has("bias", {output_[0]}));
}

std::optional<Window> CallView::PoolingWindow() const {
  const int size = Square("kernel_size");
  const Window window = {
      .size = size, .stride = Square("stride", size), .padding = Square("padding")};
  // Rounding the output's size up often changes nothing.
  const bool fits = input_.size() == 3 && window.Fits(input_[1], input_[2]) &&
                    window.padding <= size / 2 &&
                    output_ == Dims{input_[0], window.Places(input_[1]), window.Places(input_[2])};
  return fits ? std::optional(window) : std::nullopt;
}

std::optional<CallView> CallView::OnlyReaderOf(const Model& model, int index, Target target) {
  const int id = model.call(index).results(0).id();
  std::optional<CallView> next = At(model, model.NextVarying(index), target);
  const bool only =
      next && model.readers(id) == 1 && std::ranges::count(ValuesRead(next->call()), id) == 1;
  return only ? next : std::nullopt;
}

}  // namespace podring
