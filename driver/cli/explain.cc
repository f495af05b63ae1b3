#include "driver/cli/explain.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <spdlog/spdlog.h>

#include <utility>

#include "common/counted.h"
#include "common/isa_name.h"
#include "driver/cli/text_table.h"
#include "driver/session.h"

namespace podring {
namespace {

std::string Milliseconds(double seconds) { return absl::StrFormat("%.3f", 1000 * seconds); }

void PrintExplanation(const Explanation& explanation, const proto::JobSpec& spec) {
  int64_t parameters = 0;
  for (const Variable& variable : explanation.model.variables()) {
    if (variable.trained()) parameters += variable.range.size();
  }
  const proto::TrainingSpec& training = spec.training();
  PrintTable({{"model", spec.model()},
              {"input", absl::StrJoin(explanation.model.input_dims(), "x")},
              {"parameters", absl::StrCat(parameters)},
              {"replica",
               absl::StrCat(Counted(CeilDiv(training.batch_size(), training.replicas()), "sample"),
                            " on ", Counted(explanation.ring.threads, "thread"), ", ",
                            IsaName(explanation.ring.isa))}},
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
  const absl::StatusOr<FitRequest> request = MakeRequestWithoutData(launcher, command.job.fit);
  if (!request.ok()) return RefuseOrFail(request.status());
  const absl::StatusOr<Explanation> explanation =
      Session(std::move(launcher)).Run(RunExplain, *request);
  if (!explanation.ok()) return RefuseOrFail(explanation.status());
  if (!command.job.save.output.empty()) spdlog::warn("`explain` writes nothing to --output");
  PrintExplanation(*explanation, request->spec);
  return kSucceeded;
}

}  // namespace podring
