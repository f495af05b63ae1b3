#include "models/files/new_head.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <span>

#include "models/files/safetensors.h"
#include "models/files/safetensors_format.h"
#include "models/graph/parameter_groups.h"

namespace podring {
namespace {

using safetensors::Quote;
using safetensors::Tensor;
using safetensors::Tensors;

// The most weight matrices or kernels in a head, old or new.
constexpr int kMostHeadMatrices = 4;

template <typename... Words>
absl::Status WrongFile(const Words&... cause) {
  return absl::InvalidArgumentError(absl::StrCat(
      cause..., "; --new-head replaces only the last layers, so use weights of the same model"));
}

bool Contains(std::string_view module, std::string_view name) {
  return absl::ConsumePrefix(&name, module) && (name.empty() || name.starts_with('.'));
}

struct Layer {
  int matrices() const {
    return std::ranges::count_if(variables, [](const auto* one) { return one->dims_size() > 1; });
  }

  std::string name;
  std::vector<const proto::Variable*> variables;
  int first_reader = -1;  // Among the calls of evaluation. -1 for one such as an auxiliary head.
  int last_reader = -1;
};

// In the order in which evaluation reaches them.
std::vector<Layer> LayersOf(const proto::Graph& graph) {
  const proto::Function& function =
      graph.prediction().calls().empty() ? graph.scoring() : graph.prediction();
  std::map<std::string, std::vector<int>> readers;
  for (int index = 0; index < function.calls_size(); ++index) {
    for (const std::string& name : VariablesRead(function.calls(index)))
      readers[std::string(ModuleOf(name))].push_back(index);
  }
  std::vector<Layer> layers;
  for (const proto::Variable& variable : graph.variables()) {
    if (variable.unsaved()) continue;
    const std::string name(ModuleOf(variable.name()));
    auto layer = std::ranges::find(layers, name, &Layer::name);
    if (layer == layers.end()) layer = layers.insert(layer, {.name = name});
    layer->variables.push_back(&variable);
    if (!readers.contains(name)) continue;
    layer->first_reader = readers.at(name).front();
    layer->last_reader = readers.at(name).back();
  }
  std::ranges::stable_sort(layers, {}, &Layer::first_reader);
  return layers;
}

// How a layer differs from the file's. With `any_outputs`, it may be absent or of another width.
std::optional<std::string> Difference(const Layer& layer, const Tensors& tensors,
                                      bool any_outputs = false) {
  for (const proto::Variable* variable : layer.variables) {
    const Tensor* tensor = nullptr;
    for (const std::string& name : NamesOf(*variable)) {
      if (tensors.contains(name)) tensor = &tensors.at(name);
    }
    if (tensor == nullptr && (any_outputs || variable->kind() == proto::Variable::COUNTER))
      continue;
    if (tensor == nullptr) return "has no tensor " + Quote(variable->name());
    std::vector<int64_t> dims(variable->dims().begin(), variable->dims().end());
    if (any_outputs && !dims.empty() && !tensor->shape.empty()) dims[0] = tensor->shape[0];
    if (dims == tensor->shape) continue;
    return absl::StrCat("tensor ", Quote(variable->name()), " has shape [",
                        absl::StrJoin(tensor->shape, ", "), "], not [",
                        absl::StrJoin(variable->dims(), ", "), "]");
  }
  return std::nullopt;
}

int MatricesIn(std::span<const Layer> layers) {
  int count = 0;
  for (const Layer& layer : layers) count += layer.matrices();
  return count;
}

absl::StatusOr<std::vector<Layer>> FindHead(std::span<const Layer> layers, const Tensors& tensors) {
  const auto differs = [&](const Layer& layer) { return Difference(layer, tensors).has_value(); };
  const auto is_run = [](const Layer& layer) { return layer.first_reader >= 0; };
  const std::span<const Layer> run(std::ranges::find_if(layers, is_run), layers.end());
  // Norms and scales after the last matrix go with it.
  auto start = run.end();
  while (start != run.begin() && (start - 1)->matrices() == 0) --start;
  if (start != run.begin()) --start;
  while (start != run.begin() && differs(*(start - 1))) --start;
  const std::span<const Layer> body(run.begin(), start);
  std::vector<Layer> head(start, run.end());

  if (const auto other = std::ranges::find_if(body, differs); other != body.end()) {
    return WrongFile(*Difference(*other, tensors));
  }
  if (MatricesIn(head) > std::min(kMostHeadMatrices, MatricesIn(body)) || head.empty()) {
    const auto cause = head.empty() ? std::nullopt : Difference(head.front(), tensors);
    return WrongFile(cause.value_or("has nothing for the model but a head"));
  }
  for (const Layer& layer : body) {
    if (layer.matrices() == 0 || layer.last_reader <= head.back().last_reader) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("the model's last layer shares its weights with ", Quote(layer.name),
                     ", so --new-head has nothing to replace; leave it out"));
  }
  if (const auto cause = Difference(head.front(), tensors, /*any_outputs=*/true)) {
    return WrongFile(*cause);
  }
  std::ranges::copy_if(layers.first(layers.size() - run.size()), std::back_inserter(head), differs);
  return head;
}

// Whether the nearest module that both the model and the file have around a tensor holds the head.
bool IsBesideHead(std::string_view name, std::span<const Layer> layers,
                  std::span<const Layer> head) {
  for (size_t dot = name.rfind('.'); dot != name.npos; dot = name.rfind('.')) {
    name = name.substr(0, dot);
    const auto inside = [&](const Layer& layer) { return Contains(name, layer.name); };
    if (std::ranges::any_of(layers, inside)) return std::ranges::any_of(head, inside);
  }
  return true;
}

// Removes the tensors that the model lacks, and returns their modules.
absl::StatusOr<std::vector<std::string>> DropOldHead(Tensors& tensors,
                                                     std::span<const Layer> layers,
                                                     std::span<const Layer> head) {
  Tensors extra = tensors;
  for (const Layer& layer : layers) {
    for (const proto::Variable* variable : layer.variables) {
      for (const std::string& name : NamesOf(*variable)) extra.erase(name);
    }
  }
  std::set<std::string> modules;
  int matrices = 0;  // Those that the new head overwrites count too.
  for (const Layer& layer : head) {
    const bool in_file = tensors.contains(layer.variables.front()->name());
    if (layer.first_reader >= 0 && in_file) matrices += layer.matrices();
  }
  for (const auto& [name, tensor] : extra) {
    matrices += tensor.shape.size() > 1 ? 1 : 0;
    if (matrices > kMostHeadMatrices || !IsBesideHead(name, layers, head)) {
      return WrongFile("has an unexpected tensor ", Quote(name));
    }
    modules.emplace(ModuleOf(name));
    tensors.erase(name);
  }
  return std::vector(modules.begin(), modules.end());
}

}  // namespace

absl::StatusOr<NewHead> ReplaceHead(const absl::Cord& bytes, const Model& model,
                                    const Weights& own) {
  ABSL_ASSIGN_OR_RETURN(safetensors::File file, safetensors::Parse(bytes));
  StripWrapperPrefix(file.tensors, model);
  const std::vector<Layer> layers = LayersOf(model.graph());
  ABSL_ASSIGN_OR_RETURN(const std::vector<Layer> head, FindHead(layers, file.tensors));
  NewHead result;
  ABSL_ASSIGN_OR_RETURN(result.dropped, DropOldHead(file.tensors, layers, head));
  for (const Layer& layer : head) {
    result.fresh.push_back(layer.name);
    for (const proto::Variable* declared : layer.variables) {
      const Variable& variable = *model.Find(declared->name());
      for (const std::string& name : NamesOf(*declared)) {
        file.tensors[name] = {.dtype = declared->dtype(),
                              .shape = variable.dims,
                              .data = BytesOf(model, own, variable)};
      }
    }
  }
  result.weights = safetensors::Serialize(file);
  return result;
}

}  // namespace podring
