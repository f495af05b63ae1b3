#include "driver/bench/page.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "common/text/counted.h"
#include "driver/bench/plots.h"
#include "driver/bench/tables.h"
#include "driver/bench/verdict.h"

namespace podring::bench {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>podring bench</title>
<style>)"
#include "base.css.inc"
#include "page.css.inc"
                                   "</style>\n";

std::string Paragraph(std::string_view style, std::string_view text) {
  return text.empty() ? "" : absl::StrFormat("<p class=\"%s\">%s</p>\n", style, Escaped(text));
}

std::string TableHtml(const ResultTable& table) {
  std::string html = "<table>\n";
  bool head = table.topic != ResultTable::Topic::kSetting;
  for (const std::vector<std::string>& row : table.rows) {
    html += "<tr>";
    for (int i = 0; i < std::ssize(row); ++i) {
      absl::StrAppendFormat(&html, "<%1$s%2$s>%3$s</%1$s>", head ? "th" : "td",
                            i < table.text_columns ? "" : " class=\"number\"", Escaped(row[i]));
    }
    html += "</tr>\n";
    head = false;
  }
  return html + "</table>\n";
}

std::string AllReducePlots(const std::vector<Exchange>& exchanges) {
  Axis sizes = {.title = "size", .logarithmic = true};
  std::vector<Point> times;
  std::vector<Point> rates;
  double shortest = 1e6 * exchanges.front().seconds.min;
  double longest = 0;
  double fastest = 0;
  for (const auto& [bytes, seconds] : exchanges) {
    const auto size = static_cast<double>(bytes);
    const Spread micros = seconds.Times(1e6);
    sizes.ticks.push_back({.value = size, .label = SizeText(bytes)});
    times.push_back({.x = size, .y = micros});
    rates.push_back(
        {.x = size,
         .y = {
             .median = size / micros.median, .min = size / micros.max, .max = size / micros.min}});
    shortest = std::min(shortest, micros.min);
    longest = std::max(longest, micros.max);
    fastest = std::max(fastest, size / micros.min);
  }
  return LinePlot("Latency", sizes, Axis::Logarithmic("microseconds", shortest, longest), times) +
         LinePlot("Bandwidth", sizes, Axis::Linear("MB/s", fastest), rates);
}

std::string TrainingPlots(const Results& results) {
  std::vector<Bar> steps;
  std::vector<Bar> shares;
  std::vector<Bar> speed_ups;
  for (const Throughput& run : results.training) {
    const std::string label = absl::StrFormat("%s, batch %d, %s", run.model, run.batch_size,
                                              Counted(run.executors, "executor"));
    steps.push_back({.label = label, .value = Figure(1e3 * run.whole_step_seconds()) + " ms"});
    for (int phase = 0; phase < kPhases; ++phase)
      steps.back().segments.push_back(run.ShareOf(phase));
    const auto bar = [&](double figure, const std::string& value) {
      return Bar{.label = label,
                 .segments = {figure},
                 .range = run.samples_per_second.Times(figure / run.samples_per_second.median),
                 .value = value};
    };
    shares.push_back(bar(results.ShareOfPeak(run), Percent(results.ShareOfPeak(run))));
    if (const std::optional<double> speed_up = results.SpeedUp(run);
        speed_up && run.executors > 1) {
      speed_ups.push_back(bar(*speed_up, absl::StrFormat("%.2fx", *speed_up)));
    }
  }
  return BarPlot("Where a step goes", steps, kPhaseNames) + BarPlot("Share of the peak", shares) +
         (speed_ups.empty() ? "" : BarPlot("Speed-up over one executor", speed_ups));
}

std::string AccuracyPlot(const Convergence& run) {
  std::vector<Point> points;
  points.reserve(run.curve.size());
  for (const Convergence::Epoch& epoch : run.curve) {
    points.push_back({.x = epoch.seconds, .y = Spread::Of({100 * epoch.accuracy})});
  }
  return LinePlot("Test accuracy by epoch", Axis::Linear("seconds", run.curve.back().seconds),
                  Axis::Linear("%", 100), points);
}

std::string PlotsOf(const Results& results, ResultTable::Topic topic) {
  if (topic == ResultTable::Topic::kAllReduce) return AllReducePlots(results.all_reduce);
  if (topic == ResultTable::Topic::kTraining) return TrainingPlots(results);
  return topic == ResultTable::Topic::kAccuracy ? AccuracyPlot(*results.accuracy) : "";
}

// page.css lays a card out by these classes.
std::string_view StyleOf(ResultTable::Topic topic) {
  using enum ResultTable::Topic;
  switch (topic) {
    case kSetting:
      return "setting";
    case kAllReduce:
      return "wide";
    case kTraining:
      return "wide training";
    case kAccuracy:
    case kRecovery:
      return "outcome";
    default:
      return "";
  }
}

std::string Card(const Results& results, const ResultTable& table) {
  return absl::StrFormat(
      "<section class=\"%s\"><h2>%s</h2><div class=\"columns\">\n"
      "<div class=\"scroll\">%s%s</div>\n%s</div></section>\n",
      StyleOf(table.topic), Escaped(table.title), TableHtml(table),
      Paragraph("remark", table.remark), PlotsOf(results, table.topic));
}

std::string Notice(std::string_view tone, std::string_view text) {
  return text.empty() ? ""
                      : absl::StrFormat("<p class=\"notice\" data-tone=\"%s\">%s</p>\n", tone,
                                        Escaped(text));
}

}  // namespace

std::string ResultsPage(const Results& results) {
  std::string page = absl::StrCat(kHead, "<header><h1>podring bench</h1>",
                                  Paragraph("faint", "podring " PODRING_VERSION), "</header>\n",
                                  Notice("blue", Verdict(results)));
  for (const std::string& note : results.notes) page += Notice("amber", note);
  page += "<main class=\"cards\">\n";
  for (const ResultTable& table : Tables(results)) page += Card(results, table);
  return page + "</main>\n</html>\n";
}

}  // namespace podring::bench
