#include "driver/job/requested_fields.h"

#include <absl/status/status_macros.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "common/text/flag_checks.h"
#include "data/formats/name_list.h"
#include "driver/job/series_source.h"

namespace podring {
namespace {

using proto::Field;

bool BeginsWithConvolution(const ModelSource& source) {
  const absl::StatusOr<Model> model = source.build({.channels = 1, .height = 64, .width = 64}, 1);
  return !model.ok() || IsOneOf(model->call(0), {"conv2d"});
}

// Training took a folder's number for its label, unless the model's class names say otherwise.
void FollowClassOrder(const proto::Schema& schema, proto::DataSpec& data) {
  if (data.class_order() != proto::DataSpec::AUTO) return;
  bool own_labels = true;
  for (int label = 0; label < schema.class_names_size(); ++label) {
    uint64_t number = 0;
    if (!absl::SimpleAtoi(schema.class_names(label), &number)) return;
    own_labels = own_labels && std::cmp_equal(number, label);
  }
  if (!own_labels) data.set_class_order(proto::DataSpec::TEXT);
}

proto::Schema FieldsOfModel(const ModelSource& source) {
  const proto::Graph& graph = source.saved.graph();
  proto::Schema schema = source.saved.schema();
  if (source.build) {
    schema.add_inputs()->set_name("input");
    schema.mutable_inputs(0)->set_pixels(BeginsWithConvolution(source));
  }
  for (int i = 0; i < graph.inputs_size(); ++i) {
    Field& field = i < schema.inputs_size() ? *schema.mutable_inputs(i) : *schema.add_inputs();
    const std::vector<int64_t> dims = DimsOfSample(graph.inputs(i));
    if (field.dims().empty()) field.mutable_dims()->Assign(dims.begin(), dims.end());
    if (field.dims().empty()) field.add_dims(1);
    if (graph.inputs(i).dtype() == kInt64) field.set_type(Field::INTEGERS);
    field.clear_normalization();
  }
  for (int i = 0; i < graph.labels_size(); ++i) {
    Field& field = i < schema.labels_size() ? *schema.mutable_labels(i) : *schema.add_labels();
    field.set_type(graph.labels(i).dtype() == kInt64 ? Field::INTEGERS : Field::REALS);
  }
  return schema;
}

}  // namespace

absl::Status RequestFields(const ModelSource& source, proto::DataSpec& data) {
  proto::Schema schema = FieldsOfModel(source);
  auto& inputs = *schema.mutable_inputs();
  const auto& flagged = data.schema().inputs();
  ABSL_RETURN_IF_ERROR(
      CheckApplies("--input", !flagged.empty(), !schema.has_windowing(), "data without --window"));
  for (const Field& flag : flagged) {
    auto field = std::ranges::find(inputs, flag.name(), &Field::name);
    // A model that was built here, or one from before inputs had names, takes any.
    if (inputs.size() == 1 && flagged.size() == 1 && inputs[0].name() == "input")
      field = inputs.begin();
    if (field == inputs.end()) {
      return absl::InvalidArgumentError(
          absl::StrCat("--input names ", Quoted(flag.name()), ", but ", source.name, " takes ",
                       NameList(std::vector(inputs.begin(), inputs.end()),
                                [](const Field& input) { return input.name(); })));
    }
    *field->mutable_columns() = flag.columns();
    field->clear_dims();
  }
  FollowClassOrder(schema, data);
  *data.mutable_schema() = std::move(schema);
  return data.schema().has_windowing() ? RequestWindows(source, data) : absl::OkStatus();
}

}  // namespace podring
