#include "driver/job/padded_lists.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "common/text/quoted.h"
#include "data/encodings/lists.h"
#include "data/schema.h"
#include "data/tables/fit.h"
#include "driver/job/table_survey.h"
#include "models/graph/calls.h"

namespace podring {
namespace {

using proto::Encoding;

// Empty if the input gets all features.
std::vector<std::string> ColumnsOf(const proto::Field& input, const proto::Schema& data) {
  const auto flagged = std::ranges::find(data.inputs(), input.name(), &proto::Field::name);
  const auto& columns = flagged == data.inputs().end() ? input.columns() : flagged->columns();
  return {columns.begin(), columns.end()};
}

void SetLength(const proto::Value& value, Encoding& list) {
  list.set_length(static_cast<int>(CountOf(DimsOfSample(value))));
}

}  // namespace

void AddListPadding(bool on_kubernetes, proto::DataSpec& data) {
  if (data.schema().table_width() > 0) return;
  const absl::StatusOr<proto::TableCensus> census =
      TableSurveyor{.on_kubernetes = on_kubernetes}.Survey(data, proto::SurveyTable::OWN);
  if (!census.ok()) return;  // Reading the data reports the fault.
  proto::Schema schema = FitAsStored(*census, /*takes_categories=*/true);
  auto& encodings = *schema.mutable_encodings();
  encodings.erase(std::remove_if(encodings.begin(), encodings.end(), std::not_fn(PadsNumbers)),
                  encodings.end());
  if (!encodings.empty()) TakeEncodings(schema, *data.mutable_schema(), /*all=*/true);
}

void PadListsFor(const proto::SavedModel& model, proto::Schema& data) {
  const proto::Graph& graph = model.graph();
  const auto& inputs = model.schema().inputs();
  for (Encoding& list : *data.mutable_encodings()) {
    if (!PadsNumbers(list)) continue;
    if (list.source().label()) {
      if (graph.labels_size() == 1) SetLength(graph.labels(0), list);
      continue;
    }
    for (int i = 0; i < std::min(inputs.size(), graph.inputs_size()); ++i) {
      const std::vector<std::string> columns = ColumnsOf(inputs[i], data);
      if (columns.empty() || columns == std::vector{list.source().name()})
        SetLength(graph.inputs(i), list);
    }
    for (const Encoding& own : model.schema().encodings()) {
      if (own.source().name() == list.source().name() && own.has_fill() &&
          !list.source().has_fill())
        *list.mutable_fill() = own.fill();
    }
  }
}

absl::Status CheckLabelsUnpadded(const proto::Schema& data) {
  for (const Encoding& list : data.encodings()) {
    if (!PadsNumbers(list) || !list.source().label() || list.source().has_fill()) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "the label ", Quoted(list.source().name()), " is a list that is padded with ",
        kIgnoredLabel,
        ", which this loss would take for a target; give model.py a loss_creator that leaves it "
        "out, such as nn.CrossEntropyLoss()"));
  }
  return absl::OkStatus();
}

}  // namespace podring
