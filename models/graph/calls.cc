#include "models/graph/calls.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>

namespace podring {
namespace {

void Visit(const proto::Argument& argument, absl::FunctionRef<void(const proto::Argument&)> visit) {
  if (!argument.has_list()) return visit(argument);
  for (const proto::Argument& item : argument.list().items()) Visit(item, visit);
}

void Edit(proto::Argument& argument, absl::FunctionRef<void(proto::Argument&)> edit) {
  if (!argument.has_list()) return edit(argument);
  for (proto::Argument& item : *argument.mutable_list()->mutable_items()) Edit(item, edit);
}

}  // namespace

int64_t WeightsIn(absl::Span<const int64_t> dims) {
  constexpr double kMost = 0x1p40;
  double count = 1;
  for (const int64_t dim : dims) {
    count = dim < 0 ? kMost : std::min(count * static_cast<double>(dim), kMost);
  }
  return static_cast<int64_t>(count);
}

std::vector<int64_t> DimsAt(const proto::Value& value, int64_t batch) {
  std::vector<int64_t> dims(value.dims_size());
  std::ranges::transform(value.dims(), dims.begin(),
                         [&](const proto::Size& size) { return SizeAt(size, batch); });
  return dims;
}

std::optional<std::vector<int64_t>> SampleDims(const proto::Value& value) {
  if (value.dims().empty() || value.dims(0).fixed() != 0 || value.dims(0).per_sample() != 1) {
    return std::nullopt;
  }
  std::vector<int64_t> dims;
  for (int i = 1; i < value.dims_size(); ++i) {
    if (value.dims(i).per_sample() != 0) return std::nullopt;
    dims.push_back(value.dims(i).fixed());
  }
  return dims;
}

proto::Value BatchValue(std::string_view dtype, absl::Span<const int64_t> sample_dims) {
  proto::Value value;
  value.set_dtype(dtype);
  value.add_dims()->set_per_sample(1);
  for (const int64_t dim : sample_dims) value.add_dims()->set_fixed(dim);
  return value;
}

std::optional<TensorType> SampleType(const proto::Value& value) {
  const std::optional<std::vector<int64_t>> dims = SampleDims(value);
  if (!dims || CountOf(*dims) == 0 || DtypeBytes(value.dtype()) == 0) return std::nullopt;
  return TensorType{.dtype = ParseDType(value.dtype()), .dims = *dims};
}

void ForEachArgument(const proto::Call& call,
                     absl::FunctionRef<void(const proto::Argument&)> visit) {
  for (const proto::Argument& argument : call.arguments()) Visit(argument, visit);
}

void ForEachArgument(proto::Call* call, absl::FunctionRef<void(proto::Argument&)> visit) {
  for (proto::Argument& argument : *call->mutable_arguments()) Edit(argument, visit);
}

std::vector<int> ValuesRead(const proto::Call& call) {
  std::vector<int> ids;
  ForEachArgument(call, [&](const proto::Argument& argument) {
    if (argument.has_value()) ids.push_back(argument.value());
  });
  return ids;
}

std::vector<std::string> VariablesRead(const proto::Call& call) {
  std::vector<std::string> names;
  ForEachArgument(call, [&](const proto::Argument& argument) {
    if (argument.has_variable()) names.push_back(argument.variable());
  });
  return names;
}

const proto::Argument& ArgumentOf(const proto::Call& call, std::string_view name) {
  const auto found = std::ranges::find(call.arguments(), name, &proto::Argument::name);
  return found == call.arguments().end() ? proto::Argument::default_instance() : *found;
}

std::optional<double> NumberOf(const proto::Argument& argument) {
  if (argument.has_real()) return argument.real();
  return IntegerOf(argument);
}

std::optional<int64_t> IntegerOf(const proto::Argument& argument) {
  if (!argument.has_integer() || argument.integer().per_sample() != 0) return std::nullopt;
  return argument.integer().fixed();
}

std::string_view BaseName(const proto::Call& call) {
  std::string_view name = call.op();
  name.remove_prefix(name.rfind(':') + 1);
  return name.substr(0, name.find('.'));
}

bool IsOneOf(const proto::Call& call, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, absl::StripSuffix(BaseName(call), "_")) != names.end();
}

std::string Describe(const proto::Call& call) {
  return call.module().empty() ? call.op() : absl::StrCat(call.module(), " (", call.op(), ")");
}

std::string_view ModeFlag(const proto::Call& call) {
  const auto drops = [&](std::string_view name) { return ArgumentOf(call, name).real() > 0; };
  if (drops("p") || drops("dropout")) return "train";
  if (BaseName(call).starts_with("rrelu")) return "training";
  if (ArgumentOf(call, "running_mean").kind_case() == proto::Argument::KIND_NOT_SET) return {};
  return BaseName(call) == "instance_norm" ? "use_input_stats" : "training";
}

bool SwitchToEvaluation(proto::Call& call) {
  const std::string_view mode = ModeFlag(call);
  bool changed = false;
  for (proto::Argument& argument : *call.mutable_arguments()) {
    if (argument.name() == mode && argument.flag()) {
      argument.set_flag(false);
      changed = true;
    } else if (argument.name() == "dropout_p" && argument.real() > 0) {
      argument.set_real(0);
      changed = true;
    }
  }
  return changed;
}

proto::Argument NoneArg(std::string_view name) {
  proto::Argument argument;
  argument.set_name(name);
  return argument;
}

proto::Argument ValueArg(std::string_view name, int id) {
  proto::Argument argument = NoneArg(name);
  argument.set_value(id);
  return argument;
}

proto::Argument IntegerArg(std::string_view name, int64_t number) {
  proto::Argument argument = NoneArg(name);
  argument.mutable_integer()->set_fixed(number);
  return argument;
}

proto::Argument IntegersArg(std::string_view name, std::initializer_list<int64_t> numbers) {
  proto::Argument argument = NoneArg(name);
  for (const int64_t number : numbers)
    *argument.mutable_list()->add_items() = IntegerArg("", number);
  return argument;
}

proto::Argument RealArg(std::string_view name, double number) {
  proto::Argument argument = NoneArg(name);
  argument.set_real(number);
  return argument;
}

proto::Argument FlagArg(std::string_view name, bool flag) {
  proto::Argument argument = NoneArg(name);
  argument.set_flag(flag);
  return argument;
}

proto::Argument TextArg(std::string_view name, std::string_view text) {
  proto::Argument argument = NoneArg(name);
  argument.set_text(text);
  return argument;
}

}  // namespace podring
