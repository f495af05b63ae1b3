#include "models/export/builder.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <ranges>
#include <utility>

namespace podring::onnx {
namespace {

// Most operators return the type of their first input.
Dtype OutputDtype(std::string_view type, Dtype operands) {
  const auto is = [&](std::initializer_list<std::string_view> types) {
    return std::ranges::find(types, type) != types.end();
  };
  if (is({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsInf", "IsNaN"})) {
    return Dtype::kBool;
  }
  return is({"ArgMax", "ArgMin", "LabelEncoder", "Shape"}) ? Dtype::kInt64 : operands;
}

void Write(const Attribute& attribute, format::Attribute& into) {
  into.set_name(attribute.name);
  if (const auto* integer = std::get_if<int64_t>(&attribute.value)) {
    into.set_type(format::Attribute::INT);
    into.set_i(*integer);
  } else if (const auto* real = std::get_if<double>(&attribute.value)) {
    into.set_type(format::Attribute::FLOAT);
    into.set_f(static_cast<float>(*real));
  } else if (const auto* text = std::get_if<std::string>(&attribute.value)) {
    into.set_type(format::Attribute::STRING);
    into.set_s(*text);
  } else if (const auto* integers = std::get_if<Ints>(&attribute.value)) {
    into.set_type(format::Attribute::INTS);
    into.mutable_ints()->Assign(integers->begin(), integers->end());
  } else {
    const auto& texts = std::get<std::vector<std::string>>(attribute.value);
    into.set_type(format::Attribute::STRINGS);
    into.mutable_strings()->Assign(texts.begin(), texts.end());
  }
}

void Declare(const Tensor& tensor, format::ValueInfo& into) {
  into.set_name(tensor.name);
  format::ValueInfo::TensorType& type = *into.mutable_type()->mutable_tensor_type();
  type.set_elem_type(static_cast<int>(tensor.dtype));
  for (const Size size : tensor.dims) {
    format::ValueInfo::Dimension& dim = *type.mutable_shape()->add_dim();
    size == kBatch ? dim.set_dim_param("batch") : dim.set_dim_value(size.fixed);
  }
}

void DropUnused(format::Graph& graph) {
  std::set<std::string> needed;
  for (const format::ValueInfo& output : graph.output()) needed.insert(output.name());
  const auto unused = [&](const format::Node& node) {
    return std::ranges::none_of(node.output(), [&](auto& name) { return needed.contains(name); });
  };
  for (int index = graph.node_size() - 1; index >= 0; --index) {
    const format::Node& node = graph.node(index);
    if (!unused(node)) needed.insert(node.input().begin(), node.input().end());
  }
  auto& nodes = *graph.mutable_node();
  nodes.erase(std::remove_if(nodes.begin(), nodes.end(), unused), nodes.end());
  auto& stored = *graph.mutable_initializer();
  const auto unread = [&](const format::Tensor& tensor) { return !needed.contains(tensor.name()); };
  stored.erase(std::remove_if(stored.begin(), stored.end(), unread), stored.end());
}

}  // namespace

void Require(bool holds, std::string_view otherwise) {
  if (!holds) throw Refusal(std::string(otherwise));
}

Dtype DtypeNamed(std::string_view name) {
  using Entry = std::pair<std::string_view, Dtype>;
  constexpr auto kDtypes = std::to_array<Entry>({{"F32", Dtype::kFloat},
                                                 {"F64", Dtype::kDouble},
                                                 {"I64", Dtype::kInt64},
                                                 {"I32", Dtype::kInt32},
                                                 {"I16", Dtype::kInt16},
                                                 {"I8", Dtype::kInt8},
                                                 {"U8", Dtype::kUint8},
                                                 {"BOOL", Dtype::kBool}});
  const auto* found = std::ranges::find(kDtypes, name, &Entry::first);
  Require(!name.empty(), "it returns something other than a tensor");
  Require(found != kDtypes.end(), absl::StrCat("it uses a tensor of type ", name));
  return found->second;
}

int64_t Size::Fixed() const {
  Require(per_sample == 0, "one of its settings depends on the batch size");
  return fixed;
}

Dims FixedDims(absl::Span<const int64_t> dims) {
  Dims sizes;
  for (const int64_t dim : dims) sizes.push_back({dim});
  return sizes;
}

Dims BatchDims(absl::Span<const int64_t> sample_dims) {
  Dims sizes = FixedDims(sample_dims);
  sizes.insert(sizes.begin(), kBatch);
  return sizes;
}

Ints Sequence(int64_t first, int64_t end) {
  Ints values(std::max<int64_t>(end - first, 0));
  std::iota(values.begin(), values.end(), first);
  return values;
}

Builder::Builder(const Model& model, const Weights& weights) : model_(model), weights_(weights) {
  for (const proto::Value& output : model.function().outputs()) {
    output_names_.push_back(NewName(output.name().empty() ? "output" : output.name()));
  }
}

Tensor Builder::AddInput(std::string_view name, Dtype dtype, const Ints& sample_dims) {
  inputs_.push_back({.name = NewName(name), .dtype = dtype, .dims = BatchDims(sample_dims)});
  if (inputs_.size() == 1) batch_size_ = Op("Shape", {inputs_.front()}, {{"end", 1}});
  return inputs_.back();
}

Tensor Builder::Op(std::string_view type, const Inputs& inputs, const Attributes& attributes) {
  return Op(1, type, inputs, attributes).front();
}

Tensors Builder::Op(int outputs, std::string_view type, const Inputs& inputs,
                    const Attributes& attributes) {
  // Where's first input is its condition.
  const auto first = std::ranges::find_if(inputs.begin() + (type == "Where" ? 1 : 0), inputs.end(),
                                          [](const Input& input) { return input.index() == 0; });
  const Dtype operands = first == inputs.end() ? Dtype::kInt64 : std::get<Tensor>(*first).dtype;
  format::Node node;
  if (const size_t end = type.find("::"); end != type.npos) {
    node.set_domain(type.substr(0, end));
    type.remove_prefix(end + 2);
  }
  node.set_op_type(type);
  for (const Input& input : inputs) {
    if (const auto* number = std::get_if<double>(&input)) {
      node.add_input(Scalar(*number, operands).name);
    } else if (const auto* integers = std::get_if<Ints>(&input)) {
      node.add_input(Indices(*integers, {std::ssize(*integers)}).name);
    } else {
      node.add_input(std::get<Tensor>(input).name);
    }
  }
  for (const Attribute& attribute : attributes) Write(attribute, *node.add_attribute());
  Tensors results;
  for (int i = 0; i < outputs; ++i) {
    node.add_output(NewName(absl::StrCat(scope_, "/", type)));
    results.push_back({.name = node.output(i), .dtype = OutputDtype(type, operands)});
  }
  node.set_name(results.at(0).name);
  *graph_.add_node() = std::move(node);
  return results;
}

Tensor Builder::Variable(const std::string& name) {
  if (!variables_.contains(name)) {
    const podring::Variable& variable = *model_.Find(name);
    variables_[name] = Store(name, DtypeNamed(model_.declaration(variable).dtype()), variable.dims,
                             std::string(BytesOf(model_, weights_, variable)));
  }
  return variables_[name];
}

Tensor Builder::Scalar(double value, Dtype dtype) {
  if (dtype == Dtype::kFloat) return Floats({static_cast<float>(value)}, {});
  return Cast(Constant<double>(Dtype::kDouble, {value}, {}), dtype);
}

Tensor Builder::Scalar(Size value, Dtype dtype) {
  if (value.per_sample != 0) return Cast(Op("Squeeze", {Sizes({value})}), dtype);
  if (IsReal(dtype)) return Scalar(static_cast<double>(value.fixed), dtype);
  return Cast(Indices({value.fixed}, {}), dtype);
}

Tensor Builder::Floats(const std::vector<float>& values, const Ints& dims) {
  return Constant(Dtype::kFloat, values, dims);
}

Tensor Builder::Indices(const Ints& values, const Ints& dims) {
  return Constant(Dtype::kInt64, values, dims);
}

Tensor Builder::Sizes(const Dims& sizes) {
  Ints fixed;
  Ints per_sample;
  for (const Size size : sizes) {
    fixed.push_back(size.fixed);
    per_sample.push_back(size.per_sample);
  }
  if (std::ranges::count(per_sample, 0) == std::ssize(sizes)) {
    return Indices(fixed, {std::ssize(fixed)});
  }
  // Joined from single sizes, so that a runtime can tell which of them are fixed.
  Tensors parts;
  for (const Size size : sizes) {
    Tensor part = batch_size_;
    if (size.per_sample == 0) {
      part = Indices({size.fixed}, {1});
    } else if (size != kBatch) {
      part = Op("Add", {Op("Mul", {part, Ints{size.per_sample}}), Ints{size.fixed}});
    }
    parts.push_back(part);
  }
  return Concat(parts, 0);
}

Tensor Builder::Range(Size count) {
  return Op("Range", {Indices({0}, {}), Scalar(count, Dtype::kInt64), Indices({1}, {})});
}

Tensor Builder::Cast(const Tensor& x, Dtype dtype) {
  if (x.dtype == dtype) return x;
  const Tensor cast = Op("Cast", {x}, {{"to", static_cast<int64_t>(dtype)}});
  return {.name = cast.name, .dtype = dtype, .dims = x.dims};
}

Tensor Builder::Reshape(const Tensor& x, const Dims& dims) {
  if (!dims.empty() && x.dims == dims) return x;
  const auto varies = [](Size size) { return size.per_sample != 0; };
  Dims target = dims;
  Attributes attributes;
  if (std::ranges::count(dims, Size{}) > 0) {
    attributes.push_back({"allowzero", 1});
  } else if (std::ranges::count_if(dims, varies) == 1) {
    std::ranges::replace_if(target, varies, Size{-1});
  }
  const Tensor reshaped = Op("Reshape", {x, Sizes(target)}, attributes);
  return {.name = reshaped.name, .dtype = x.dtype, .dims = dims};
}

Tensor Builder::Expand(const Tensor& x, const Dims& dims) {
  return {.name = Op("Expand", {x, Sizes(dims)}).name, .dtype = x.dtype, .dims = dims};
}

Tensor Builder::Transpose(const Tensor& x, const Ints& order) {
  return std::ranges::is_sorted(order) ? x : Op("Transpose", {x}, {{"perm", order}});
}

Tensor Builder::Slice(const Tensor& x, int64_t axis, Size start, Size end, int64_t step) {
  return Op("Slice", {x, Sizes({start}), Sizes({end}), Ints{axis}, Ints{step}});
}

Tensor Builder::Concat(const Tensors& parts, int64_t axis) {
  if (parts.size() <= 1) return parts.at(0);
  return Op("Concat", Inputs(parts.begin(), parts.end()), {{"axis", axis}});
}

format::Graph Builder::Finish(const Tensors& outputs) && {
  set_scope("");
  for (size_t i = 0; i < outputs.size(); ++i) {
    Op("Identity", {outputs[i]});
    graph_.mutable_node()->rbegin()->set_output(0, output_names_[i]);
    Declare({.name = output_names_[i], .dims = outputs[i].dims}, *graph_.add_output());
  }
  DropUnused(graph_);
  graph_.set_name("prediction");
  for (const Tensor& input : inputs_) Declare(input, *graph_.add_input());
  return std::move(graph_);
}

std::string Builder::NewName(std::string_view wanted) {
  std::string name(wanted);
  for (size_t serial = names_.size(); !names_.insert(name).second; ++serial) {
    name = absl::StrCat(wanted, "_", serial);
  }
  return name;
}

Tensor Builder::Store(std::string_view name, Dtype dtype, const Ints& dims,
                      std::string_view bytes) {
  format::Tensor& stored = *graph_.add_initializer();
  stored.set_name(NewName(name));
  stored.set_data_type(static_cast<int>(dtype));
  stored.mutable_dims()->Assign(dims.begin(), dims.end());
  stored.set_raw_data(bytes);
  return {.name = stored.name(), .dtype = dtype, .dims = FixedDims(dims)};
}

template <typename Number>
Tensor Builder::Constant(Dtype dtype, const std::vector<Number>& values, const Ints& dims) {
  return Store(absl::StrCat(scope_, "/constant"), dtype, dims,
               {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Number)});
}

}  // namespace podring::onnx
