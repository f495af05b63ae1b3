#include "driver/cli/commands/bench.h"

#include <absl/status/status_macros.h>
#include <absl/strings/str_format.h>
#include <spdlog/spdlog.h>

#include <cstdio>
#include <string_view>
#include <utility>

#include "data/own_inputs.h"
#include "driver/bench/json.h"
#include "driver/bench/page.h"
#include "driver/bench/tables.h"
#include "driver/bench/verdict.h"
#include "driver/cli/console/text_table.h"
#include "driver/session/session.h"
#include "k8s/objects/objects.h"
#include "storage/uri.h"

namespace podring {
namespace {

constexpr std::string_view kBenchPage = "bench.html";
constexpr std::string_view kBenchJson = "bench.json";

void PrintResults(const bench::Results& results) {
  const char* gap = "";
  for (const bench::ResultTable& table : bench::Tables(results)) {
    absl::PrintF("%s%s\n", std::exchange(gap, "\n"), table.title);
    PrintTable(table.rows, table.text_columns);
    if (!table.remark.empty()) absl::PrintF("%s\n", table.remark);
  }
  for (const std::string& note : results.notes) absl::PrintF("\n%s\n", note);
  if (!results.training.empty()) absl::PrintF("\n%s\n", bench::Verdict(results));
  std::fflush(stdout);
}

absl::Status CheckBenchOutput(Session& session, const bench::SuiteRequest& request,
                              const SaveOptions& save) {
  const FitOptions& fit = request.options.fit;
  OwnInputs inputs = {
      .data = request.reading, .models = request.options.models, .files = fit.tracing.py_files};
  inputs.files.push_back(fit.reading.test_data);
  for (const std::string_view name : {kBenchPage, kBenchJson}) {
    ABSL_RETURN_IF_ERROR(CheckSparesInputs("--output", storage::Join(save.output, name), inputs));
  }
  return session.CheckOutput(save);
}

// The JSON is last, so that whoever waits for it finds the page.
absl::Status SaveResults(Session& session, const bench::Results& results,
                         const std::string& folder) {
  ABSL_RETURN_IF_ERROR(
      session.WriteFile(storage::Join(folder, kBenchPage), bench::ResultsPage(results)));
  return session.WriteFile(storage::Join(folder, kBenchJson), bench::ResultsJson(results));
}

}  // namespace

absl::Status CheckBench(const Launcher& launcher, BenchCommand command) {
  std::vector<std::string>& models = command.suite.models;
  if (!launcher.driver_template().is_null()) {
    const std::vector<std::string> mounts = k8s::LastingMounts(launcher.driver_template());
    // The pod checks these itself.
    std::erase_if(models, [&](const std::string& model) {
      return !IsPythonModel(model) && PodSees(model, mounts);
    });
    for (const std::string& model : models) {
      if (IsZooModel(model)) continue;
      return storage::BadFile(model,
                              "is not in the zoo, and the driver's pod cannot use it; put a model "
                              "that is not a .py file on a --volume, or use --deploy-mode client");
    }
  }
  return bench::MakeSuiteRequest(launcher, command.suite).status();
}

ExitCode Bench(Launcher launcher, const BenchCommand& command) {
  Session session(std::move(launcher));
  const absl::StatusOr<bench::SuiteRequest> request =
      bench::MakeSuiteRequest(session.launcher(), command.suite);
  if (!request.ok()) return RefuseOrFail(request.status());
  const std::string& output = command.save.output;
  if (!output.empty()) {
    const absl::Status usable = CheckBenchOutput(session, *request, command.save);
    if (!usable.ok()) return RefuseOrFail(usable);
  }
  const absl::StatusOr<bench::Results> results = session.Run(bench::RunSuite, *request);
  if (!results.ok()) return RefuseOrFail(results.status());
  const absl::Status saved =
      output.empty() ? absl::OkStatus() : SaveResults(session, *results, output);
  session.EndExecutors();  // So that their last lines come before the tables.
  PrintResults(*results);
  if (!saved.ok()) return Fail(saved);
  if (!output.empty()) spdlog::info("saved bench.json and bench.html to {}", output);
  return kSucceeded;
}

}  // namespace podring
