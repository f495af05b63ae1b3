#include "driver/watch/page.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>
#include <string_view>
#include <tuple>

#include "common/step_times.h"
#include "driver/watch/redaction.h"

namespace podring::watch {
namespace {

using PageJson = nlohmann::json;

constexpr std::string_view kPageTemplate =
#include "index.html.inc"
    ;
constexpr std::string_view kPageStyle =
#include "base.css.inc"
#include "job.css.inc"
#include "uPlot.min.css.inc"
    ;
constexpr std::string_view kPlotScript =
#include "uPlot.iife.min.js.inc"
    ;
constexpr std::string_view kPlotLicence =
#include "LICENSE.inc"
    ;
// Each part uses those before it.
// clang-format off
constexpr std::string_view kPageScript =
#include "elements.js.inc"
#include "plots.js.inc"
#include "scores.js.inc"
#include "executors.js.inc"
#include "facts.js.inc"
#include "main.js.inc"
    ;
// clang-format on

// With more classes a matrix is unreadable, and the page lists the commonest mistakes.
constexpr size_t kMostMatrixClasses = 32;
constexpr size_t kMostMistakes = 20;

// By the order of their enums.
constexpr std::array kPhaseNames = {"starting", "training", "waiting",  "evaluating",
                                    "finished", "failed",   "cancelled"};
constexpr std::array kHealthNames = {"starting", "standing by", "training", "slow"};
constexpr std::array kIncidentNames = {"loss", "join", "change"};

PageJson CurveJson(const std::vector<JobView::Point>& curve) {
  PageJson points = PageJson::array();
  for (size_t i = 1; i < curve.size(); ++i) {
    const JobView::Point& from = curve[i - 1];
    const JobView::Point& to = curve[i];
    const auto samples = static_cast<double>(to.samples - from.samples);
    points.push_back({{"step", to.step},
                      {"loss", (to.loss_sum - from.loss_sum) / samples},
                      {"accuracy", (to.correct - from.correct) / samples},
                      {"learning_rate", to.learning_rate},
                      {"rate", samples / (to.seconds - from.seconds)}});
  }
  return points;
}

PageJson SplitJson(const proto::StepTimes& times) {
  PageJson parts = PageJson::array();
  if (times.steps() == 0) return parts;
  for (const auto& [name, seconds] : PartsOf(times)) {
    parts.push_back({{"name", name}, {"seconds", seconds / times.steps()}});
  }
  return parts;
}

PageJson CommonestMistakes(const Evaluation& test) {
  std::vector<std::tuple<int64_t, int, int>> all;
  for (const auto& [pair, samples] : test.confusion) {
    if (pair.first != pair.second) all.emplace_back(-samples, pair.first, pair.second);
  }
  std::ranges::sort(all);
  all.resize(std::min(all.size(), kMostMistakes));
  PageJson mistakes = PageJson::array();
  for (const auto& [negated, label, predicted] : all) {
    mistakes.push_back({test.classes[label].name, test.classes[predicted].name, -negated});
  }
  return mistakes;
}

PageJson TestJson(const std::optional<Evaluation>& test) {
  if (!test || test->samples == 0) return nullptr;
  PageJson json = {{"samples", test->samples},
                   {"loss", test->loss},
                   {"accuracy", test->accuracy},
                   {"metrics", test->metrics}};
  for (const Evaluation::OperatingPoint& point : test->roc) {
    json["roc"].push_back({point.false_positive_rate, point.true_positive_rate});
  }
  for (const Evaluation::CalibrationBin& bin : test->calibration) {
    json["calibration"].push_back({bin.probability, bin.positives});
  }
  for (const Evaluation::Forecast& one : test->forecasts) {
    json["forecasts"].push_back({{"column", one.column},
                                 {"series", one.series},
                                 {"dates", one.dates},
                                 {"times", one.times},
                                 {"truth", one.truth},
                                 {"forecast", one.forecast}});
  }
  const size_t classes = test->classes.size();
  if (classes > kMostMatrixClasses) {
    json["mistakes"] = CommonestMistakes(*test);
  } else if (classes > 0) {
    std::vector rows(classes, std::vector<int64_t>(classes));
    for (const auto& [pair, samples] : test->confusion) rows[pair.first][pair.second] = samples;
    json["matrix"] = rows;
    for (const Evaluation::Class& one : test->classes) json["classes"].push_back(one.name);
  }
  return json;
}

PageJson MemoryJson(const JobView& view) {
  PageJson samples = PageJson::array();
  for (const JobView::MemorySample& sample : view.memory) {
    samples.push_back({{"seconds", absl::ToDoubleSeconds(sample.time - view.started)},
                       {"largest", sample.largest_bytes},
                       {"mean", sample.mean_bytes}});
  }
  return samples;
}

// The view has the executors as they were in the last step.
std::string_view StateOf(const ExecutorView& executor, JobView::Phase phase) {
  if (phase == JobView::Phase::kFinished) return "finished";
  if (phase > JobView::Phase::kFinished) return "stopped";
  if (phase == JobView::Phase::kEvaluating && !executor.replicas.empty()) return "evaluating";
  return kHealthNames[static_cast<size_t>(executor.health)];
}

PageJson ExecutorsJson(const JobView& view) {
  PageJson executors = PageJson::array();
  for (const ExecutorView& executor : view.executors) {
    executors.push_back({{"name", executor.name},
                         {"node", executor.node},
                         {"state", StateOf(executor, view.phase)},
                         {"memory", executor.resident_bytes},
                         {"replicas", {executor.replicas.begin, executor.replicas.end}}});
  }
  return executors;
}

Facts VersionFacts(const JobView& view) {
  const auto distinct = [&](std::string ExecutorView::* field) {
    std::set<std::string> values;
    for (const ExecutorView& executor : view.executors) values.insert(executor.*field);
    values.erase("");
    return absl::StrJoin(values, "; ");
  };
  return {{"podring", PODRING_VERSION},
          {"image", view.launch.image},
          {"gRPC", grpc::Version()},
          {"libraries", distinct(&ExecutorView::libraries)},
          {"CPU", distinct(&ExecutorView::cpu)},
          {"instruction set", view.facts.isa}};
}

PageJson FactsJson(const Facts& facts) {
  PageJson pairs = PageJson::array();
  for (const auto& [name, value] : facts) {
    if (!value.empty()) pairs.push_back(PageJson::array({name, RedactUrls(value)}));
  }
  return pairs;
}

PageJson RecordJson(const JobView& view) {
  PageJson record = {{"command", RedactCommand(view.launch.command)},
                     {"recipe", FactsJson(view.facts.recipe)},
                     {"data", FactsJson(view.facts.data)},
                     {"versions", FactsJson(VersionFacts(view))},
                     {"fields", PageJson::array()},
                     {"columns", PageJson::array()}};
  for (const auto& [role, name, contents, columns] : view.facts.fields) {
    record["fields"].push_back({role, name, contents, columns});
  }
  for (const auto& [name, type, encodings] : view.facts.columns) {
    record["columns"].push_back({name, type, absl::StrJoin(encodings, "; ")});
  }
  return record;
}

}  // namespace

std::string StateJson(const JobView& view) {
  const bool over = view.phase >= JobView::Phase::kEvaluating;
  const Progress& now = view.progress;
  PageJson state = {
      {"name", view.name},
      {"id", view.launch.id},
      {"model", RedactUrls(view.model)},
      {"data", RedactUrls(view.data)},
      {"started", absl::ToUnixMillis(view.started)},
      {"ended", view.has_ended() ? PageJson(absl::ToUnixMillis(view.ended)) : PageJson()},
      {"phase", kPhaseNames[static_cast<size_t>(view.phase)]},
      {"error", RedactUrls(view.error)},
      {"step", now.step},
      {"steps", now.total_steps},
      {"epoch", now.epoch},
      {"epochs", now.total_epochs},
      {"samples", now.samples},
      {"seconds", now.seconds},
      {"loss", now.epoch_loss},
      {"rate", over ? now.samples / now.seconds : view.SamplesPerSecond()},
      {"curve", CurveJson(view.curve)},
      {"split", SplitJson(over ? view.times : view.recent_times)},
      {"validations", PageJson::array()},
      {"executors", ExecutorsJson(view)},
      {"executor_cores", view.facts.executor_cores},
      {"memory", MemoryJson(view)},
      {"record", RecordJson(view)},
      {"timeline", PageJson::array()},
      {"test", TestJson(view.evaluation)}};
  for (const Progress& epoch : view.validations) {
    state["validations"].push_back({{"step", epoch.step},
                                    {"loss", epoch.validation.loss},
                                    {"accuracy", epoch.validation.accuracy},
                                    {"metrics", epoch.validation.metrics}});
  }
  for (const JobView::Entry& entry : view.timeline) {
    state["timeline"].push_back({{"time", absl::ToUnixMillis(entry.time)},
                                 {"kind", kIncidentNames[static_cast<size_t>(entry.kind)]},
                                 {"text", RedactUrls(entry.text)}});
  }
  // Paths need not be UTF-8. Without its "<", no text can end the script element that holds it.
  const std::string text = state.dump(-1, ' ', false, PageJson::error_handler_t::replace);
  return absl::StrReplaceAll(text, {{"<", "\\u003c"}});
}

std::string PageHtml(const JobView& view) {
  return absl::StrReplaceAll(kPageTemplate, {{"{{style}}", kPageStyle},
                                             {"{{plot licence}}", kPlotLicence},
                                             {"{{plot script}}", kPlotScript},
                                             {"{{script}}", kPageScript},
                                             {"{{state}}", StateJson(view)}});
}

}  // namespace podring::watch
