#include "executor/engine/torch/script_inputs.h"

#include <ATen/record_function.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>
#include <stdexcept>

#include "common/text/quoted.h"
#include "executor/engine/torch/analyze.h"
#include "executor/engine/torch/operation.h"

namespace podring::libtorch {
namespace {

using Entry = proto::Catalog::Entry;
using Forms = std::vector<proto::Value>;

// The usual ones: as an image, as rows, flat or as a square, of floats and then of integers.
Forms FormsOf(const proto::Field& field, bool lone) {
  const std::vector<int64_t> dims(field.dims().begin(), field.dims().end());
  std::vector<int64_t> squeezed = dims;
  std::erase(squeezed, 1);
  std::vector<std::vector<int64_t>> shapes = {
      lone ? dims : squeezed, lone ? squeezed : dims, {CountOf(dims)}};
  if (const int64_t side = std::llround(std::sqrt(CountOf(dims)));
      lone && dims.size() == 1 && side * side == dims[0]) {
    shapes.insert(shapes.end(), {{1, side, side}, {side, side}});
  }
  Forms forms;
  for (const std::string_view dtype : {kFloat32, kInt64}) {
    for (auto shape = shapes.begin(); shape != shapes.end(); ++shape) {
      if (std::find(shapes.begin(), shape, *shape) == shape)
        forms.push_back(BatchValue(dtype, *shape));
    }
  }
  return forms;
}

struct Attempt {
  int64_t calls = 0;  // How far it got.
  std::string failure;
};

Attempt TryForms(torch::jit::Module& module, std::span<const Forms> forms,
                 const std::vector<size_t>& choice) {
  const int64_t batch = kProbeBatches.back();
  std::vector<c10::IValue> inputs;
  inputs.reserve(forms.size());
  for (size_t i = 0; i < forms.size(); ++i) inputs.emplace_back(Noise(forms[i][choice[i]], batch));
  static thread_local int64_t calls = 0;
  calls = 0;
  const at::CallbackHandle counter = at::addThreadLocalCallback(at::RecordFunctionCallback(
      [](const at::RecordFunction&) -> std::unique_ptr<at::ObserverContext> {
        ++calls;
        return nullptr;
      }));
  Attempt attempt;
  try {
    for (const auto& [name, output] : TensorsIn(module.forward(inputs))) {
      if (output.dim() > 0 && (output.size(0) != batch ||
                               (forms.size() > 1 && output.dim() > 1 && output.size(1) == batch))) {
        attempt.failure = "its output's first dimension, and only that, must be the batch";
      }
    }
  } catch (const std::exception& error) {
    attempt.failure = OneLine(error);
  }
  at::removeCallback(counter);
  attempt.calls = calls;
  return attempt;
}

// Changes one input at a time, from whichever choice has got furthest.
std::optional<std::vector<size_t>> Search(torch::jit::Module& module, std::span<const Forms> forms,
                                          std::string& failure) {
  constexpr size_t kMostAttempts = 2000;
  std::multimap<int64_t, std::vector<size_t>, std::greater<>> open = {
      {0, std::vector<size_t>(forms.size())}};
  std::set<std::vector<size_t>> tried;
  while (!open.empty() && tried.size() < kMostAttempts) {
    const std::vector<size_t> best = open.extract(open.begin()).mapped();
    for (size_t input = 0; input < forms.size(); ++input) {
      for (std::vector<size_t> choice = best;
           const size_t form : std::views::iota(size_t{0}, forms[input].size())) {
        choice[input] = form;
        if (!tried.insert(choice).second) continue;
        const Attempt attempt = TryForms(module, forms, choice);
        if (attempt.failure.empty()) return choice;
        if (failure.empty()) failure = attempt.failure;
        open.emplace(attempt.calls, choice);
      }
    }
  }
  return std::nullopt;
}

}  // namespace

void FindInputs(torch::jit::Module& module, const proto::Catalog& catalog, proto::Trace& trace) {
  const auto column_named = [&](const std::string& name) {
    const auto found = std::ranges::find(catalog.columns(), name,
                                         [](const Entry& entry) { return entry.field().name(); });
    return found == catalog.columns().end() ? nullptr : &*found;
  };
  const auto& arguments = module.get_method("forward").function().getSchema().arguments();
  std::vector<std::string> names;
  for (const c10::Argument& argument : arguments | std::views::drop(1)) {
    if (!names.empty() && argument.default_value() && column_named(argument.name()) == nullptr)
      break;
    names.push_back(argument.name());
  }

  const bool lone = names.size() == 1;
  std::vector<Forms> forms;
  std::string shapes;
  for (const std::string& name : names) {
    const Entry* entry = column_named(name);
    const Entry& features = catalog.features();
    if (lone && (entry == nullptr || features.field().name() == name)) {
      entry = &features;
    }
    if (entry == nullptr) {
      throw std::runtime_error("its forward takes " + Quoted(name) +
                               ", but the data has no column of that name; pass --input " + name +
                               "=COLUMN");
    }
    if (!entry->fault().empty()) throw std::runtime_error(entry->fault());
    proto::Field& field = *trace.mutable_schema()->add_inputs();
    field.set_name(name);
    if (entry != &features) *field.mutable_columns() = entry->field().columns();
    forms.push_back(FormsOf(entry->field(), lone));
    shapes += (shapes.empty() ? "" : ", ") + DimsText(entry->field().dims());
  }
  std::string failure;
  const std::optional<std::vector<size_t>> choice = Search(module, forms, failure);
  if (!choice) {
    throw std::runtime_error("the model does not run on samples of shape " + shapes + " (" +
                             failure +
                             "); change the model, or pass --shape if that is not their shape");
  }
  for (size_t i = 0; i < names.size(); ++i) {
    proto::Value& input = *trace.add_inputs() = forms[i][(*choice)[i]];
    input.set_id(static_cast<int>(i));
    input.set_name(names[i]);
  }
}

std::vector<std::pair<std::string, at::Tensor>> TensorsIn(const c10::IValue& output) {
  std::vector<std::pair<std::string, at::Tensor>> tensors;
  const auto add = [&](const std::string& key, const c10::IValue& item) {
    for (auto& [name, tensor] : TensorsIn(item))
      tensors.emplace_back(name.empty() ? key : name, tensor);
  };
  if (output.isTensor()) tensors.emplace_back("", output.toTensor());
  if (output.isTuple() || output.isList()) {
    for (const c10::IValue& item :
         output.isTuple() ? output.toTupleRef().elements().asArrayRef() : output.toListRef())
      add("", item);
  }
  if (output.isGenericDict()) {
    for (const auto& entry : output.toGenericDict())
      add(entry.key().isString() ? entry.key().toStringRef() : "", entry.value());
  }
  return tensors;
}

}  // namespace podring::libtorch
