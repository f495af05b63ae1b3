#include "models/import/exported_program.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>
#include <stdexcept>

#include "common/text/quoted.h"
#include "models/graph/calls.h"
#include "models/import/trace_analysis.h"

namespace podring {
namespace {

using Json = nlohmann::json;

// Thrown for a sound archive that podring cannot train. Any other exception means a damaged one.
class Unsupported : public std::runtime_error {
 public:
  template <typename... Words>
  explicit Unsupported(const Words&... words) : std::runtime_error(absl::StrCat(words...)) {}
};

// Python writes Infinity and NaN bare, which JSON does not allow.
std::string QuoteNonFinite(std::string_view text) {
  std::string quoted;
  quoted.reserve(text.size());
  for (bool in_string = false; !text.empty();) {
    for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
      if (!in_string && absl::ConsumePrefix(&text, word))
        absl::StrAppend(&quoted, "\"", word, "\"");
    }
    const std::string_view next = text.substr(0, in_string && text.starts_with('\\') ? 2 : 1);
    in_string = in_string != (next == "\"");
    quoted += next;
    text.remove_prefix(next.size());
  }
  return quoted;
}

Json ParseMember(const ZipMembers& archive, const std::string& path) {
  constexpr int kMaxDepth = 64;
  return Json::parse(QuoteNonFinite(archive.at(path)), [](int depth, auto, const Json&) {
    return depth <= kMaxDepth ? true : throw std::length_error("nested too deeply");
  });
}

// A union is an object with one key.
std::pair<std::string, const Json&> Variant(const Json& object) {
  if (!object.is_object() || object.empty()) throw std::invalid_argument("not a union");
  return {object.begin().key(), object.begin().value()};
}

DType DTypeOfSerialized(int number) {
  constexpr int kBfloat16 = 13;
  return number == kBfloat16 ? DType::kBFloat16
                             : static_cast<DType>(std::clamp(number, 0, 100) - 1);
}

std::vector<int64_t> FixedSizes(const Json& sizes) {
  std::vector<int64_t> numbers;
  for (const Json& size : sizes) numbers.push_back(size.at("as_int"));
  return numbers;
}

// The row-major values of a tensor that may be any view of `storage`.
std::string Gather(const Json& meta, std::string_view storage, int64_t item_bytes) {
  const std::vector<int64_t> dims = FixedSizes(meta.at("sizes"));
  const std::vector<int64_t> strides = FixedSizes(meta.at("strides"));
  const int64_t count = CountOf(dims);
  if (count > (int64_t{1} << 28))
    throw Unsupported("it has a tensor past the limit of 2^28 values");
  const uint64_t first = meta.at("storage_offset").at("as_int");
  std::string values;
  for (int64_t index = 0; index < count; ++index) {
    uint64_t offset = first;
    for (uint64_t axis = dims.size(), rest = index; axis-- > 0; rest /= dims[axis]) {
      offset += rest % dims[axis] * strides.at(axis);
    }
    if (offset >= storage.size() / item_bytes) throw std::out_of_range("outside its storage");
    values += storage.substr(offset * item_bytes, item_bytes);
  }
  return values;
}

// "aten::add.Tensor" for "torch.ops.aten.add.Tensor", and "python::mul" for "_operator.mul".
std::string OperationName(std::string_view target) {
  if (!absl::ConsumePrefix(&target, "torch.ops.")) {
    return absl::StrCat("python::", target.substr(target.rfind('.') + 1));
  }
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(absl::StripSuffix(target, ".default"), absl::MaxSplits('.', 1));
  if (parts.first == "higher_order") {
    throw Unsupported("it uses ", Quoted(parts.second), ", which podring cannot run; remove it");
  }
  return absl::StrCat(parts.first, "::", parts.second);
}

struct ModuleCall {
  std::string path;
  std::string type;
};

// From "KEY,PATH,CLASS;KEY,PATH,CLASS", outermost first.
ModuleCall InnermostModule(const Json& node) {
  const std::string stack = node.value("metadata", Json::object()).value("nn_module_stack", "");
  const std::vector<std::string> fields = absl::StrSplit(stack.substr(stack.rfind(';') + 1), ',');
  return {.path = fields.size() > 1 ? fields[1] : "", .type = fields.back()};
}

constexpr const char* kWeightsConfig = "data/weights/model_weights_config.json";

// The file's program. PyTorch raises the schema's minor version for what older readers may ignore.
Json ReadModel(const ZipMembers& archive) {
  constexpr int kSchemaMajor = 8;
  constexpr const char* kFlatArchiveModel = "serialized_exported_program.json";  // Before 2.8.
  Json model = ParseMember(
      archive, archive.contains(kFlatArchiveModel) ? kFlatArchiveModel : "models/model.json");
  const int major = model.at("schema_version").at("major");
  const std::string writer = model.contains("torch_version")
                                 ? "PyTorch " + Quoted(model.at("torch_version").get<std::string>())
                                 : "an old PyTorch";
  if (major > kSchemaMajor) {
    throw Unsupported("it was saved by ", writer, " in version ", major,
                      " of the format, and podring reads version ", kSchemaMajor,
                      "; upgrade podring, or pass the model.py");
  }
  // Before 2.9 the weights were a pickle.
  if (major < kSchemaMajor || !archive.contains(kWeightsConfig)) {
    throw Unsupported("it was saved by ", writer,
                      "; save it with PyTorch 2.9 or later, or pass the model.py");
  }
  return model;
}

class ProgramReader {
 public:
  explicit ProgramReader(const ZipMembers& archive)
      : archive_(archive),
        model_(ReadModel(archive)),
        weights_(ParseMember(archive, kWeightsConfig).at("config")),
        constants_(
            ParseMember(archive, "data/constants/model_constants_config.json").at("config")) {}

  proto::Trace Read() && {
    const Json& module = model_.at("graph_module");
    const Json& graph = module.at("graph");
    trace_.set_format_version(kTraceVersion);
    Scope scope;
    for (const Json& spec : module.at("signature").at("input_specs")) AddInput(spec, graph, scope);
    for (const Json& spec : module.at("signature").at("output_specs")) {
      if (Variant(spec).first == "user_output") continue;
      throw Unsupported("it was decomposed for inference; save it without run_decompositions()");
    }
    AddCalls(graph, scope, /*no_grad=*/false);
    AddOutputs(graph, scope, OutputKeys(module));
    return std::move(trace_);
  }

 private:
  using Scope = std::map<std::string, proto::Argument>;

  void AddInput(const Json& spec, const Json& graph, Scope& scope) {
    const auto [kind, details] = Variant(spec);
    if (kind == "constant_input") return;
    if (kind == "user_input") {
      if (!details.at("arg").contains("as_tensor")) return;
      const std::string name = details.at("arg").at("as_tensor").at("name");
      proto::Value& input = *trace_.add_inputs() = BatchType(graph.at("tensor_values").at(name));
      input.set_id(++last_id_);
      input.set_name(name);
      scope[name].set_value(last_id_);
      return;
    }
    if (kind != "parameter" && kind != "buffer" && kind != "tensor_constant") {
      throw Unsupported("it holds a ", Quoted(kind), ", which podring cannot run; remove it");
    }
    scope[details.at("arg").at("name")].set_variable(AddVariable(details.at(kind + "_name")));
  }

  proto::Value BatchType(const Json& meta) {
    Json sizes = meta.at("sizes");
    // Dim.AUTO leaves an expression even where the code has fixed the size.
    const bool is_free = sizes.at(0).contains("as_expr") &&
                         !sizes[0]["as_expr"].value("expr_str", "").starts_with("Integer(");
    for (Json& size : sizes) {
      // Another dimension that may vary keeps the size of the example.
      if (size.contains("as_expr")) size = Json(size["as_expr"].at("hint"));
    }
    if (!is_free) trace_.set_fixed_batch(sizes[0].at("as_int"));
    sizes.erase(0);
    return BatchValue(NameOf(DTypeOfSerialized(meta.at("dtype"))), FixedSizes(sizes));
  }

  // Returns the name that it goes by, which is another's if they are tied.
  std::string AddVariable(const std::string& name) {
    const bool saved = weights_.contains(name);
    const Json& entry = (saved ? weights_ : constants_).at(name);
    if (entry.at("use_pickle")) throw Unsupported(Quoted(name), " is no plain tensor; use one");
    const Json& meta = entry.at("tensor_meta");
    const std::string path = absl::StrCat(saved ? "data/weights/" : "data/constants/",
                                          entry.at("path_name").get<std::string>());
    proto::Variable*& variable = by_view_[path + meta.dump()];
    if (variable != nullptr && !archive_.at(path).empty()) {
      if (saved) variable->add_aliases(name);
      return variable->name();
    }
    variable = trace_.add_variables();
    variable->set_name(name);
    variable->set_unsaved(!saved);
    const bool trained = entry.at("is_param") && meta.at("requires_grad");
    variable->set_kind(trained ? proto::Variable::TRAINED : proto::Variable::FIXED);
    variable->set_dtype(NameOf(DTypeOfSerialized(meta.at("dtype"))));
    if (variable->dtype().empty())
      throw Unsupported(Quoted(name), " has a rare dtype; use float32");
    for (const int64_t dim : FixedSizes(meta.at("sizes"))) variable->add_dims(dim);
    variable->set_data(Gather(meta, archive_.at(path), DtypeBytes(variable->dtype())));
    return name;
  }

  void AddCalls(const Json& graph, Scope& scope, bool no_grad) {
    for (const Json& node : graph.at("nodes")) {
      const std::string target = node.at("target");
      if (target.ends_with(".wrap_with_set_grad_enabled")) {
        AddBlock(node, scope);
        continue;
      }
      proto::Call& call = *trace_.mutable_training()->add_calls();
      call.set_op(OperationName(target));
      call.set_no_grad(no_grad);
      const ModuleCall module = InnermostModule(node);
      call.set_module(module.path);
      const bool synchronized = module.type.ends_with(".SyncBatchNorm");
      for (const Json& input : node.at("inputs")) {
        proto::Argument& argument = *call.add_arguments() = ReadArgument(input.at("arg"), scope);
        if (!call.op().starts_with("python::"))
          argument.set_name(input.at("name").get<std::string>());
      }
      if (synchronized && ArgumentOf(call, "training").flag()) {
        trace_.mutable_recipe()->set_sync_batch_norm(module.path.empty() ? "SyncBatchNorm"
                                                                         : module.path);
      }
      for (const std::string& name : NamesOf(node.at("outputs"))) {
        call.add_results()->set_id(++last_id_);
        scope[name].set_value(last_id_);
      }
    }
  }

  // Of `with torch.no_grad()`. Its inputs are the mode, a graph and that graph's inputs.
  void AddBlock(const Json& node, Scope& scope) {
    const Json& inputs = node.at("inputs");
    const Json& body = inputs.at(1).at("arg").at("as_graph").at("graph");
    Scope inner;
    size_t place = 2;
    for (const std::string& name : NamesOf(body.at("inputs"))) {
      inner[name] = ReadArgument(inputs.at(place++).at("arg"), scope);
    }
    AddCalls(body, inner, /*no_grad=*/!inputs.at(0).at("arg").at("as_bool").get<bool>());
    const std::vector<std::string> results = NamesOf(body.at("outputs"));
    place = 0;
    for (const std::string& name : NamesOf(node.at("outputs"))) {
      if (!name.empty()) scope[name] = inner.at(results.at(place));
      ++place;
    }
  }

  // With lists unpacked, and "" for None.
  static std::vector<std::string> NamesOf(const Json& arguments) {
    std::vector<std::string> names;
    for (const Json& argument : arguments) {
      const Json& value = Variant(argument).second;
      for (const Json& item : value.is_array() ? value : Json::array({value})) {
        names.push_back(item.is_object() ? item.value("name", item.value("as_name", "")) : "");
      }
    }
    return names;
  }

  static proto::Argument ReadArgument(const Json& json, const Scope& scope) {
    const auto [kind, value] = Variant(json);
    return ReadArgument(kind, value, scope);
  }

  static proto::Argument ReadArgument(std::string_view kind, const Json& value,
                                      const Scope& scope) {
    // Memory formats by their serialized numbers: contiguous, channels last in 2D and 3D, preserve.
    constexpr std::array kMemoryFormats = {0, 0, 2, 3, 1};
    proto::Argument argument;
    if (value.is_array()) {
      auto& items = *argument.mutable_list()->mutable_items();
      for (const Json& item : value)
        *items.Add() = ReadArgument(absl::StripSuffix(kind, "s"), item, scope);
    } else if (kind == "as_tensor" || kind == "as_name") {
      return scope.at(kind == "as_name" ? value : value.at("name"));
    } else if (kind.starts_with("as_sym_") || kind == "as_optional_tensor") {
      return ReadArgument(value, scope);
    } else if (kind == "as_int") {
      argument.mutable_integer()->set_fixed(value);
    } else if (kind == "as_float") {
      argument.set_real(value.is_string() ? std::stod(value.get<std::string>())
                                          : value.get<double>());
    } else if (kind == "as_bool") {
      argument.set_flag(value);
    } else if (kind == "as_string") {
      argument.set_text(value.get<std::string>());
    } else if (kind == "as_device") {
      argument.set_text("cpu");
    } else if (kind == "as_scalar_type") {
      argument.mutable_integer()->set_fixed(static_cast<int>(DTypeOfSerialized(value)));
    } else if (kind == "as_memory_format") {
      argument.mutable_integer()->set_fixed(kMemoryFormats.at(value));
    } else if (constexpr int kStrided = 7; kind == "as_layout" && value == kStrided) {
      argument.mutable_integer()->set_fixed(0);
    } else if (kind != "as_none") {
      throw Unsupported("it passes ", Quoted(kind), " to an operation; use dense real tensors");
    }
    return argument;
  }

  // The keys, if forward returns a dictionary or one of Hugging Face's output objects.
  static std::vector<std::string> OutputKeys(const Json& module) {
    const std::string spec = module.at("module_call_graph").at(0).at("signature").at("out_spec");
    const Json tree = Json::parse(spec).at(1);
    if (!tree.at("context").is_string()) return {};
    const Json keys = Json::parse(tree["context"].get<std::string>(), nullptr, false);
    const bool named = keys.is_array() && std::ranges::all_of(keys, &Json::is_string);
    return named ? keys.get<std::vector<std::string>>() : std::vector<std::string>();
  }

  void AddOutputs(const Json& graph, const Scope& scope, const std::vector<std::string>& keys) {
    proto::Trace::Function& function = *trace_.mutable_training();
    const std::vector<std::string> names = NamesOf(graph.at("outputs"));
    for (size_t i = 0; i < names.size(); ++i) {
      if (!graph.at("tensor_values").contains(names[i])) continue;
      const int id = scope.at(names[i]).value();
      const std::string key = keys.size() == names.size() ? keys[i] : "";
      if (!graph["tensor_values"][names[i]].at("sizes").empty()) {
        function.add_outputs()->set_id(id);
        function.mutable_outputs()->rbegin()->set_name(key);
      } else if (!function.has_loss() || key == "loss") {
        function.set_loss(id);
      } else if (key.empty()) {
        throw Unsupported("forward returns several single numbers; return only the loss");
      }
    }
    if (function.has_loss()) TakeLabelsFromInputs();
  }

  // They are the last inputs that the outputs do not depend on. Without outputs, the last one is.
  void TakeLabelsFromInputs() {
    const proto::Trace::Function& function = trace_.training();
    std::set<int> behind;
    for (const proto::Value& output : function.outputs()) behind.insert(output.id());
    const auto is_behind = [&](const proto::Value& value) { return behind.contains(value.id()); };
    for (const proto::Call& call : std::views::reverse(function.calls())) {
      if (std::ranges::none_of(call.results(), is_behind)) continue;
      for (const int id : ValuesRead(call)) behind.insert(id);
    }
    auto& inputs = *trace_.mutable_inputs();
    int first = std::max(inputs.size() - 1, 1);
    while (first > 1 && !behind.empty() && !is_behind(inputs[first - 1])) --first;
    if (first == inputs.size() || (inputs.size() > 2 && is_behind(*inputs.rbegin()))) return;
    trace_.mutable_labels()->Assign(inputs.begin() + first, inputs.end());
    inputs.erase(inputs.begin() + first, inputs.end());
  }

  const ZipMembers& archive_;
  Json model_;
  Json weights_;
  Json constants_;
  proto::Trace trace_;
  std::map<std::string, proto::Variable*> by_view_;
  int last_id_ = 0;
};

}  // namespace

absl::StatusOr<proto::Trace> ReadExportedProgram(const ZipMembers& archive) {
  try {
    return ProgramReader(archive).Read();
  } catch (const Unsupported& fault) {
    return absl::InvalidArgumentError(fault.what());
  } catch (const std::exception&) {
    return absl::InvalidArgumentError(
        "it is damaged; write it again with torch.export.save, or pass the model.py");
  }
}

}  // namespace podring
