#include "models/export/export.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "models/export/builder.h"
#include "models/export/nodes.h"
#include "models/files/safetensors.h"
#include "models/graph/model.h"
#include "models/graph/program.h"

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

absl::Status CheckNormalization(const Normalization& scaling, const Model& model, bool raw_input) {
  if (scaling.divisor() == 0) {
    if (!raw_input) return absl::OkStatus();
    return absl::InvalidArgumentError(
        "--raw-input needs the normalization that training chose, and this model has none; export "
        "the output folder of `podring train`, or drop --raw-input");
  }
  const int channels = ChannelsOf(scaling);
  const auto fits = [&](int count) { return count == 1 || (count > 1 && count == channels); };
  if (fits(scaling.mean_size()) && fits(scaling.std_size()) &&
      CountOf(model.input_dims()) % channels == 0) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("its normalization does not fit its input; copy it again");
}

// The model may take a sample flat, so the dataset's channels need not be among its dims.
Tensor Normalize(Builder& b, const Normalization& scaling, const Model& model) {
  const auto by_channel = [&](const auto& values) {
    return b.Floats({values.begin(), values.end()}, {values.size(), 1});
  };
  const int channels = ChannelsOf(scaling);
  b.set_scope("normalize");
  Tensor x = b.Reshape(b.input(), BatchDims({channels, CountOf(model.input_dims()) / channels}));
  x = b.Op("Div", {x, scaling.divisor()});
  x = b.Op("Sub", {x, by_channel(scaling.mean())});
  x = b.Op("Div", {x, by_channel(scaling.std())});
  return b.Reshape(x, b.input().dims);
}

std::string DescribeInput(const format::Graph& graph, const Model& model,
                          const Normalization& scaling, bool raw_input) {
  const bool tokens =
      graph.input(0).type().tensor_type().elem_type() == static_cast<int>(Dtype::kInt64);
  const std::string form = absl::StrCat(tokens ? "int64" : "float32", " [batch, ",
                                        absl::StrJoin(model.input_dims(), ", "), "]");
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
  const Normalization& scaling = saved.recipe().normalization();
  Builder builder(model, weights);
  const Tensor input =
      raw_input && ChangesValues(scaling) ? Normalize(builder, scaling, model) : builder.input();
  const Tensor output =
      builder.Reshape(AddNodes(builder, model, input), BatchDims(model.prediction_dims()));

  format::Model file;
  file.set_ir_version(kIrVersion);
  file.add_opset_import()->set_version(kOpset);
  file.set_producer_name("podring");
  file.set_producer_version(PODRING_VERSION);
  *file.mutable_graph() = std::move(builder).Finish(output);
  const std::string expected = DescribeInput(file.graph(), model, scaling, raw_input);
  file.set_doc_string(absl::StrCat("The input is ", expected, "."));
  if (!saved.class_names().empty()) AddProperty(file, "class_names", saved.class_names());
  if (!raw_input && scaling.divisor() != 0) {
    AddProperty(file, "normalization",
                {{"divisor", scaling.divisor()}, {"mean", scaling.mean()}, {"std", scaling.std()}});
  }
  Require(file.ByteSizeLong() < std::numeric_limits<int>::max(),
          "it is past the limit of 2 GiB for a single ONNX file");
  return {.bytes = file.SerializeAsString(), .expected_input = expected};
}

}  // namespace

absl::StatusOr<Exported> Export(const proto::SavedModel& saved, bool raw_input) {
  // A model without a prediction has no nodes to show for that purpose.
  if (saved.graph().has_prediction() && saved.graph().prediction().nodes().empty()) {
    return absl::InvalidArgumentError(
        "it has no prediction to export, only a loss; have forward return a prediction that does "
        "not depend on the target");
  }
  ABSL_ASSIGN_OR_RETURN(const Model model,
                        Model::Create(saved.graph(), Model::Purpose::kPrediction));
  ABSL_ASSIGN_OR_RETURN(const Weights weights, ParseSafetensors(saved.weights(), model));
  ABSL_RETURN_IF_ERROR(CheckNormalization(saved.recipe().normalization(), model, raw_input));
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
