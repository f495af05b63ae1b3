#include "driver/cli/commands/apply.h"

#include <absl/status/status_macros.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/text/counted.h"
#include "common/text/flag_checks.h"
#include "data/own_inputs.h"
#include "driver/cli/commands/mask_folder.h"
#include "driver/cli/console/progress_display.h"
#include "driver/cli/console/text_table.h"
#include "driver/session/predict_to_file.h"
#include "driver/session/prediction_file.h"
#include "driver/session/reports.h"
#include "driver/session/session.h"
#include "models/files/output_folder.h"
#include "models/graph/calls.h"
#include "storage/storage.h"

namespace podring {
namespace {

constexpr int kMostPrintedClasses = 100;
constexpr int kWidestPrintedConfusion = 20;

std::string Figure(double value) { return absl::StrFormat("%.4f", value); }

void PrintConfusion(const Evaluation& scores) {
  const int count = std::ssize(scores.classes);
  TextRows rows = {{"label \\ predicted"}};
  for (int label = 0; label < count; ++label) {
    rows.front().push_back(absl::StrCat(label));
    rows.emplace_back(count + 1, "0").front() = absl::StrCat(label);
  }
  for (const auto& [pair, samples] : scores.confusion) {
    rows[pair.first + 1][pair.second + 1] = absl::StrCat(samples);
  }
  absl::PrintF("\n");
  PrintTable(rows);
}

void PrintColumns(const Evaluation& scores) {
  if (scores.columns.size() < 2 || scores.columns.size() > kMostPrintedClasses) return;
  TextRows rows = {{"column", "mae", "mse", "rmse"}};
  for (const auto& [name, metrics] : scores.columns) {
    rows.push_back({absl::Utf8SafeCEscape(name)});
    for (const auto& [metric, value] : metrics)
      rows.back().push_back(absl::StrFormat("%.6g", value));
  }
  absl::PrintF("\n");
  PrintTable(rows);
}

void PrintEvaluation(const Evaluation& scores) {
  TextRows totals = {{"samples", absl::StrCat(scores.samples)},
                     {"loss", absl::StrFormat("%.6g", scores.loss)}};
  if (!std::isnan(scores.accuracy)) totals.push_back({"accuracy", Figure(scores.accuracy)});
  for (const auto& [name, value] : scores.metrics) {
    if (name != "accuracy" && name != "loss")
      totals.push_back({name, absl::StrFormat("%.6g", value)});
  }
  PrintTable(totals, /*text_columns=*/2);
  PrintColumns(scores);
  const int count = std::ssize(scores.classes);
  if (count == 0) return;

  const bool with_iou = scores.counts_positions || scores.metrics.contains("iou");
  TextRows rows = {
      {"class", scores.counts_positions ? "positions" : "samples", "precision", "recall", "f1"}};
  if (with_iou) rows.back().emplace_back("iou");
  for (int label = 0; label < std::min(count, kMostPrintedClasses); ++label) {
    const Evaluation::Class& one = scores.classes[label];
    std::string title = absl::StrCat(label);
    if (one.name != title) absl::StrAppend(&title, " ", absl::Utf8SafeCEscape(one.name));
    rows.push_back({title, absl::StrCat(one.samples), Figure(one.precision), Figure(one.recall),
                    Figure(one.f1)});
    if (with_iou) rows.back().push_back(Figure(one.iou));
  }
  absl::PrintF("\n");
  PrintTable(rows);
  if (count <= kWidestPrintedConfusion) return PrintConfusion(scores);
  absl::PrintF("\n--output has all %d classes, and their confusion matrix\n", count);
}

absl::Status ScoreAndReport(Session& session, const ApplyRequest& request,
                            const std::string& output) {
  ABSL_ASSIGN_OR_RETURN(const Evaluation scores,
                        session.Run(RunEvaluation, request.model, request.task));
  session.EndExecutors();
  PrintEvaluation(scores);
  return output.empty() ? absl::OkStatus() : storage::WriteFile(output, EvaluationJson(scores));
}

PredictionOutput OutputOf(const ApplyCommand& command) {
  return {.uri = command.output,
          .keep_columns = command.keep_columns,
          .probabilities = command.probabilities};
}

absl::Status PredictAndReport(Session& session, const ApplyRequest& request,
                              const ApplyCommand& command) {
  PhaseDisplay display("predicting");
  ABSL_ASSIGN_OR_RETURN(const int64_t samples,
                        PredictToFile(session, request.model, request.task, OutputOf(command),
                                      [&](double share) { display.Advance(share); }));
  display.Clear();
  session.EndExecutors();
  spdlog::info("wrote the predictions for {} to {}",
               request.model.source.saved.schema().has_windowing()
                   ? absl::StrCat(samples, " series")
                   : Counted(samples, "sample"),
               command.output);
  return absl::OkStatus();
}

absl::Status PredictMasks(Session& session, const ApplyRequest& request, const std::string& output,
                          const OwnInputs& inputs) {
  ABSL_ASSIGN_OR_RETURN(absl::Cord photos,
                        ReadFileNames(session, request.task, /*with_sizes=*/true));
  ABSL_ASSIGN_OR_RETURN(MaskFolder folder, MaskFolder::Create(output, std::move(photos), inputs));
  PhaseDisplay display("predicting");
  const auto write = [&](std::string_view png, int64_t samples) {
    display.Advance(1.0 / static_cast<double>(samples));
    return folder.Append(png, samples);
  };
  ABSL_RETURN_IF_ERROR(
      session.Run(RunMaskPrediction, request.model, request.task, folder.photo_sizes(), write));
  display.Clear();
  session.EndExecutors();
  spdlog::info("wrote {} to {}", Counted(folder.written(), "mask"), output);
  return absl::OkStatus();
}

// A folder is told from a file of an unknown format by a final slash, or a name without a dot.
bool AsksForMasks(const ApplyCommand& command) {
  return command.purpose == Model::Purpose::kPrediction &&
         (command.output.ends_with('/') || !absl::StrContains(storage::Name(command.output), '.'));
}

absl::Status CheckGivesMasks(const ModelSource& source, const ApplyCommand& command) {
  constexpr int64_t kMostClasses = 256;
  const proto::Graph& graph = source.saved.graph();
  if (!PredictsMasks(graph)) {
    return absl::InvalidArgumentError(
        absl::StrCat("--output ", command.output, " names no format, and ", source.name,
                     " gives no masks to fill a folder; end it with .csv, .parquet or .npy"));
  }
  if (const std::vector<int64_t> dims = PredictionDims(graph);
      dims.size() == 3 && dims[0] > kMostClasses) {
    return storage::BadFile(source.name,
                            absl::StrCat("has ", dims[0], " classes, past the ", kMostClasses,
                                         " of a palette; end --output with .npy"));
  }
  return CheckApplies(command.probabilities ? "--probabilities" : "--keep-columns",
                      command.probabilities || !command.keep_columns.empty(), /*applies=*/false,
                      "an --output that is a file");
}

absl::Status CheckAndApply(Launcher launcher, const ApplyCommand& command) {
  const bool masks = AsksForMasks(command);
  if (!command.output.empty()) {
    ABSL_RETURN_IF_ERROR(masks ? CheckOutputFolder(command.output, command.overwrite)
                               : CheckOutputFile(command.output, command.overwrite));
  }
  ABSL_ASSIGN_OR_RETURN(const ApplyRequest request, MakeApplyRequest(launcher, command));
  OwnInputs inputs = {.data = request.task.data,
                      .models = {command.model.model},
                      .files = command.model.tracing.py_files};
  inputs.files.push_back(command.model.weights);
  if (!command.output.empty()) {
    ABSL_RETURN_IF_ERROR(CheckSparesInputs("--output", command.output, inputs));
  }
  Session session(std::move(launcher), Session::OnError::kWindDown);
  if (masks) return PredictMasks(session, request, command.output, inputs);
  return command.purpose == Model::Purpose::kScoring
             ? ScoreAndReport(session, request, command.output)
             : PredictAndReport(session, request, command);
}

}  // namespace

absl::StatusOr<ApplyRequest> MakeApplyRequest(const Launcher& launcher,
                                              const ApplyCommand& command) {
  if (command.purpose == Model::Purpose::kPrediction && !AsksForMasks(command)) {
    ABSL_RETURN_IF_ERROR(PredictionFile::CheckName(command.output, !command.keep_columns.empty()));
  }
  ApplyRequest request;
  ABSL_ASSIGN_OR_RETURN(request.model, LoadModel(launcher, command.model, command.run));
  ABSL_ASSIGN_OR_RETURN(request.task,
                        MakeInferenceTask(launcher, request.model, command.run, command.purpose));
  if (AsksForMasks(command)) {
    ABSL_RETURN_IF_ERROR(CheckGivesMasks(request.model.source, command));
  }
  ABSL_RETURN_IF_ERROR(CheckPredictionOutput(request.model, request.task, OutputOf(command)));
  return request;
}

ExitCode Apply(Launcher launcher, const ApplyCommand& command) {
  const absl::Status status = CheckAndApply(std::move(launcher), command);
  return status.ok() ? kSucceeded : RefuseOrFail(status);
}

}  // namespace podring
