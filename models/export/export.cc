#include "models/export/export.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "models/export/builder.h"
#include "models/export/function.h"
#include "models/export/raw_table.h"
#include "models/files/safetensors.h"
#include "models/graph/calls.h"
#include "models/graph/model.h"

namespace podring::onnx {
namespace {

using nlohmann::json;
using proto::Normalization;

bool ChangesValues(const Normalization& scaling) {
  return scaling.divisor() != 1 || std::ranges::count(scaling.mean(), 0) != scaling.mean_size() ||
         std::ranges::count(scaling.std(), 1) != scaling.std_size();
}

int ChannelsOf(const Normalization& scaling) {
  return std::max(scaling.mean_size(), scaling.std_size());
}

// The one that training resolved, if any.
const Normalization& ScalingOf(const proto::SavedModel& saved, int input) {
  const auto& fields = saved.schema().inputs();
  const bool own = input < fields.size() && fields[input].has_normalization();
  return own ? fields[input].normalization() : saved.recipe().normalization();
}

absl::Status CheckNormalization(const Normalization& scaling, const proto::Value& input,
                                bool raw_input) {
  if (scaling.divisor() == 0) {
    if (!raw_input) return absl::OkStatus();
    return absl::InvalidArgumentError(
        "--raw-input needs the normalization that training chose, and this model has none; export "
        "the output folder of `podring train`, or drop --raw-input");
  }
  const int channels = ChannelsOf(scaling);
  const auto fits = [&](int count) { return count == 1 || (count > 1 && count == channels); };
  if (fits(scaling.mean_size()) && fits(scaling.std_size()) &&
      CountOf(DimsOfSample(input)) % channels == 0) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("its normalization does not fit its input; copy it again");
}

// The model may take a sample flat, so the dataset's channels need not be among its dims.
Tensor Normalize(Builder& b, const Normalization& scaling, const Tensor& input, int64_t size) {
  const auto by_channel = [&](const auto& values) {
    return b.Floats({values.begin(), values.end()}, {values.size(), 1});
  };
  const int channels = ChannelsOf(scaling);
  b.set_scope("normalize");
  Tensor x = b.Reshape(input, BatchDims({channels, size / channels}));
  x = b.Op("Div", {x, scaling.divisor()});
  x = b.Op("Sub", {x, by_channel(scaling.mean())});
  x = b.Op("Div", {x, by_channel(scaling.std())});
  return b.Reshape(x, input.dims);
}

std::string DescribeInput(const proto::Value& input, const Normalization& scaling, bool raw_input) {
  std::string form = input.dtype() == kFloat32 ? "float32"
                     : input.dtype() == kInt64 ? "int64"
                                               : "bool";
  form += " [batch";
  for (const int64_t dim : DimsOfSample(input)) absl::StrAppend(&form, ", ", dim);
  form += "]";
  if (scaling.divisor() == 0) return absl::StrCat(form, ", as the PyTorch model takes it");
  if (raw_input || !ChangesValues(scaling)) {
    return absl::StrCat(form, ", the dataset's values as they are",
                        scaling.divisor() == 255 ? ", from 0 to 255" : "");
  }
  const auto listed = [](const auto& values) {
    const std::string joined = absl::StrJoin(values, ", ");
    return values.size() == 1 ? joined : absl::StrCat("[", joined, "]");
  };
  return absl::StrCat(form, ", normalized as (x / ", scaling.divisor(), " - ",
                      listed(scaling.mean()), ") / ", listed(scaling.std()));
}

void AddProperty(format::Model& file, std::string_view key, const json& value) {
  format::Model::Property& property = *file.add_metadata_props();
  property.set_key(key);
  property.set_value(value.dump(-1, ' ', false, json::error_handler_t::replace));
}

Exported Write(const proto::SavedModel& saved, const Model& model, const Weights& weights,
               bool raw_input) {
  Builder builder(model, weights);
  const bool lone = model.graph().inputs_size() == 1;
  std::optional<RawTable> table;
  if (raw_input && saved.schema().table_width() > 0) table.emplace(builder, saved.schema());
  std::map<int, Tensor> inputs;
  std::vector<std::string> forms;
  json scalings;
  json columns;
  for (int i = 0; i < model.graph().inputs_size(); ++i) {
    const proto::Value& input = model.graph().inputs(i);
    const Normalization& scaling = ScalingOf(saved, i);
    const Tensor given = table ? table->InputOf(i, input)
                               : builder.AddInput(lone ? "input" : input.name(),
                                                  DtypeNamed(input.dtype()), DimsOfSample(input));
    inputs[input.id()] = raw_input && ChangesValues(scaling)
                             ? Normalize(builder, scaling, given, CountOf(DimsOfSample(input)))
                             : given;
    if (table) continue;
    forms.push_back((lone ? "" : given.name + " as ") + DescribeInput(input, scaling, raw_input));
    if (!raw_input && scaling.divisor() != 0) {
      json& entry = lone ? scalings : scalings[given.name];
      entry["divisor"] = scaling.divisor();
      entry["mean"] = scaling.mean();
      entry["std"] = scaling.std();
    }
    if (i < saved.schema().inputs_size() && !saved.schema().inputs(i).columns().empty()) {
      columns[given.name] = saved.schema().inputs(i).columns();
    }
  }
  const Tensors outputs = AddFunction(builder, model.function(), inputs);

  format::Model file;
  file.set_ir_version(kIrVersion);
  file.add_opset_import()->set_version(kOpset);
  file.set_producer_name("podring");
  file.set_producer_version(PODRING_VERSION);
  *file.mutable_graph() = std::move(builder).Finish(outputs);
  std::set<std::string> domains;
  for (const format::Node& node : file.graph().node()) {
    if (node.domain().empty() || !domains.insert(node.domain()).second) continue;
    format::Model::OperatorSet& operators = *file.add_opset_import();
    operators.set_domain(node.domain());
    operators.set_version(node.domain() == kMlDomain ? kMlOpset : 1);
  }
  const std::string expected = table ? table->Describe() : absl::StrJoin(forms, "; ");
  file.set_doc_string(absl::StrCat("The model takes ", expected, "."));
  const auto& class_names = saved.schema().class_names();
  if (!class_names.empty()) AddProperty(file, "class_names", class_names);
  if (!scalings.is_null()) AddProperty(file, "normalization", scalings);
  if (!columns.is_null()) AddProperty(file, "columns", columns);
  Require(file.ByteSizeLong() < std::numeric_limits<int>::max(),
          "it is past the limit of 2 GiB for a single ONNX file");
  return {.bytes = file.SerializeAsString(), .expected_input = expected};
}

}  // namespace

absl::StatusOr<Exported> Export(const proto::SavedModel& saved, bool raw_input) {
  if (saved.graph().prediction().outputs().empty()) {
    return absl::InvalidArgumentError(
        "it has no prediction to export, only a loss; have forward return a prediction that does "
        "not depend on the target");
  }
  ABSL_ASSIGN_OR_RETURN(const Model model,
                        Model::Create(saved.graph(), Model::Purpose::kPrediction));
  ABSL_ASSIGN_OR_RETURN(const Weights weights, ParseSafetensors(saved.weights(), model));
  for (int i = 0; i < model.graph().inputs_size(); ++i) {
    ABSL_RETURN_IF_ERROR(
        CheckNormalization(ScalingOf(saved, i), model.graph().inputs(i), raw_input));
  }
  try {
    return Write(saved, model, weights, raw_input);
  } catch (const Refusal& refusal) {
    return absl::InvalidArgumentError(absl::StrCat(
        refusal.what(), "; load model.safetensors in PyTorch and use torch.onnx.export"));
  } catch (const std::logic_error&) {
    // From a bounds check: the importer writes no call whose arguments disagree.
    return absl::InvalidArgumentError("its operations are malformed; import the model again");
  }
}

}  // namespace podring::onnx
