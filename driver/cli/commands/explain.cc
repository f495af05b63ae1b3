#include "driver/cli/commands/explain.h"

#include <absl/status/status_macros.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <spdlog/spdlog.h>

#include <utility>

#include "common/isa_name.h"
#include "common/text/counted.h"
#include "data/transforms/label_maps.h"
#include "driver/cli/console/text_table.h"
#include "driver/job/data_glance.h"
#include "driver/job/loss_spec.h"
#include "driver/session/session.h"
#include "models/graph/calls.h"

namespace podring {
namespace {

struct Explanation {
  Model model;
  GroupInfo group;
  proto::Explained timings;
};

// Stands in for a dataset, with whatever the model takes.
absl::StatusOr<proto::DataInfo> ImaginedData(const FitRequest& request) {
  constexpr int kUsualClasses = 10;
  const proto::Graph& graph = request.source.saved.graph();
  ABSL_ASSIGN_OR_RETURN(const std::optional<proto::Field> input, GivenInput(request.spec.data()));
  const bool built = request.source.build != nullptr;
  if (built && !input) {
    return absl::InvalidArgumentError(absl::StrCat(
        request.source.name, " takes its sizes from the data; pass --data or --shape"));
  }
  proto::DataInfo data;
  proto::Schema& schema = *data.mutable_schema();
  *schema.mutable_inputs() = request.spec.data().schema().inputs();
  if (input) *schema.mutable_inputs(0) = *input;
  for (proto::Field& field : *schema.mutable_inputs()) field.set_pixels(field.dims_size() == 3);
  const int64_t outputs = built ? kUsualClasses : CountOf(PredictionDims(graph));
  const proto::DataSpec::Labels labels = request.spec.data().labels();
  if (labels == proto::DataSpec::CLASSES) data.set_classes(static_cast<int>(outputs));
  for (const std::vector<int64_t>& dims : LabelDims(graph, request.spec.training().loss())) {
    proto::Field& label = *schema.add_labels();
    label.set_name("label");
    label.add_dims(built ? outputs : CountOf(dims));
  }
  return data;
}

absl::StatusOr<Explanation> RunExplain(Coordinator& coordinator, const FitRequest& request) {
  const proto::DataSpec& dataset = request.spec.data();
  ABSL_ASSIGN_OR_RETURN(
      const proto::DataInfo data,
      dataset.uri().empty()
          ? ImaginedData(request)
          : coordinator.LoadData(dataset, request.spec.training().normalization()));
  ABSL_ASSIGN_OR_RETURN(BoundModel bound, BindForTraining(request, data));
  proto::Explain explain;
  *explain.mutable_fit() = FitCommand(bound, request.spec.training());

  ABSL_ASSIGN_OR_RETURN(proto::Explained timings, coordinator.Explain(std::move(explain)));
  LogNotes(request, bound, data);
  return Explanation{.model = std::move(bound.model),
                     .group = {.isa = coordinator.PinIsa(), .threads = coordinator.threads()},
                     .timings = std::move(timings)};
}

std::string Milliseconds(double seconds) { return absl::StrFormat("%.3f", 1000 * seconds); }

std::string InputsText(const proto::Graph& graph) {
  return absl::StrJoin(graph.inputs(), ", ", [&](std::string* text, const proto::Value& input) {
    if (graph.inputs_size() > 1) absl::StrAppend(text, absl::Utf8SafeCEscape(input.name()), " ");
    absl::StrAppend(text, DimsText(DimsOfSample(input)));
  });
}

void PrintExplanation(const Explanation& explanation, const proto::JobSpec& spec) {
  int64_t parameters = 0;
  for (const Variable& variable : explanation.model.variables()) {
    if (variable.trained()) parameters += variable.range.size();
  }
  const proto::TrainingSpec& training = spec.training();
  PrintTable({{"model", spec.model()},
              {"input", InputsText(explanation.model.graph())},
              {"parameters", absl::StrCat(parameters)},
              {"replica",
               absl::StrCat(Counted(CeilDiv(training.batch_size(), training.replicas()), "sample"),
                            " on ", Counted(explanation.group.threads, "thread"), ", ",
                            IsaName(explanation.group.isa))}},
             /*text_columns=*/2);

  double forward = 0;
  double backward = 0;
  for (const proto::Explained::Stage& stage : explanation.timings.stages()) {
    forward += stage.forward_seconds();
    backward += stage.backward_seconds();
  }
  TextRows rows = {{"layers", "kernel", "output", "forward ms", "backward ms", "share"}};
  for (const proto::Explained::Stage& stage : explanation.timings.stages()) {
    const double share =
        (stage.forward_seconds() + stage.backward_seconds()) / (forward + backward);
    rows.push_back({absl::Utf8SafeCEscape(stage.layers()), stage.kernel(), stage.output(),
                    Milliseconds(stage.forward_seconds()), Milliseconds(stage.backward_seconds()),
                    absl::StrFormat("%.1f%%", 100 * share)});
  }
  rows.push_back({"step", "", "", Milliseconds(forward), Milliseconds(backward), "100.0%"});
  absl::PrintF("\n");
  PrintTable(rows, /*text_columns=*/3);
}

}  // namespace

ExitCode Explain(Launcher launcher, const ExplainCommand& command) {
  Session session(std::move(launcher));
  const absl::StatusOr<FitRequest> request =
      MakeRequestWithoutData(session.launcher(), SavingByDefault(command.job), session.Aids());
  if (!request.ok()) return RefuseOrFail(request.status());
  const absl::StatusOr<Explanation> explanation = session.Run(RunExplain, *request);
  session.EndExecutors();
  if (!explanation.ok()) return RefuseOrFail(explanation.status());
  if (!command.job.save.output.empty()) spdlog::warn("`explain` writes nothing to --output");
  PrintExplanation(*explanation, request->spec);
  return kSucceeded;
}

}  // namespace podring
