#include "driver/session/forecasts.h"

#include <absl/status/status_macros.h>

#include <cstring>
#include <string>

#include "models/graph/calls.h"
#include "models/graph/model.h"

namespace podring {

absl::StatusOr<std::vector<Evaluation::Forecast>> ForecastExamples(Coordinator& coordinator,
                                                                   const proto::Evaluate& model,
                                                                   const proto::DataInfo& data) {
  const proto::Windowing& windowing = data.schema().windowing();
  const int labels = windowing.labels_size();
  std::vector<float> values(static_cast<size_t>(windowing.horizon()) * labels);
  std::vector<Evaluation::Forecast> forecasts;
  if (model.graph().prediction().outputs().empty() ||
      CountOf(PredictionDims(model.graph())) != std::ssize(values))
    return forecasts;
  proto::Predict command;
  *command.mutable_model() = model;
  command.set_samples(data.window_examples_size());
  for (const proto::WindowExample& example : data.window_examples())
    command.add_indices(example.sample());
  ABSL_ASSIGN_OR_RETURN(const proto::Predicted predicted, coordinator.Predict(command));
  // A sample's other outputs follow its forecast.
  const size_t stride = predicted.values().size() / command.samples();
  if (stride < values.size() * sizeof(float))
    return absl::InternalError("the executors returned a forecast of the wrong size");
  for (const proto::WindowExample& example : data.window_examples()) {
    std::memcpy(values.data(), &predicted.values()[forecasts.size() * stride],
                values.size() * sizeof(float));
    forecasts.push_back(
        {.column = windowing.features(windowing.labels(example.label())).rule().name(),
         .series = example.series(),
         .dates = windowing.calendar().dates(),
         .times = {example.times().begin(), example.times().end()},
         .truth = {example.values().begin(), example.values().end()}});
    for (size_t at = example.label(); at < values.size(); at += labels)
      forecasts.back().forecast.push_back(values[at]);
  }
  return forecasts;
}

}  // namespace podring
