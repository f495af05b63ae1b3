#include "driver/bench/plots.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace podring::bench {
namespace {

class Canvas {
 public:
  void Text(double x, double y, std::string_view text, std::string_view anchor) {
    absl::StrAppendFormat(&shapes_, R"(<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>)", x, y,
                          anchor, Escaped(text));
  }

  void Line(double x1, double y1, double x2, double y2, std::string_view style) {
    absl::StrAppendFormat(&shapes_, R"(<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f" class="%s"/>)",
                          x1, y1, x2, y2, style);
  }

  void Dot(double x, double y) {
    absl::StrAppendFormat(&shapes_, R"(<circle cx="%.1f" cy="%.1f" r="2.5"/>)", x, y);
  }

  std::string Finish(std::string_view label, double width, double height) const {
    return absl::StrFormat(R"(<svg role="img" aria-label="%s" viewBox="0 0 %.0f %.0f">%s</svg>)",
                           Escaped(label), width, height, shapes_);
  }

 private:
  std::string shapes_;
};

std::string Captioned(std::string_view caption, std::string_view html) {
  return absl::StrFormat("<figure><figcaption>%s</figcaption>%s</figure>\n", Escaped(caption),
                         html);
}

double ReachOf(const Bar& bar) {
  return std::max(std::reduce(bar.segments.begin(), bar.segments.end()),
                  bar.range.value_or(Spread()).max);
}

}  // namespace

std::string Escaped(std::string_view text) {
  return absl::StrReplaceAll(text,
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

std::string BarPlot(std::string_view caption, std::span<const Bar> bars,
                    std::span<const std::string_view> series) {
  std::string legend;
  for (const std::string_view name : series) {
    absl::StrAppendFormat(&legend, R"(<span class="dot" data-tone="%1$s">%1$s</span>)",
                          Escaped(name));
  }
  double longest = 0;
  for (const Bar& bar : bars) longest = std::max(longest, ReachOf(bar));
  const double percent = longest > 0 ? 100 / longest : 0;
  std::string rows;
  for (const Bar& bar : bars) {
    std::string boxes;
    for (size_t i = 0; i < bar.segments.size(); ++i) {
      absl::StrAppendFormat(&boxes, R"(<span data-tone="%s" style="width:%.1f%%"></span>)",
                            series.empty() ? "blue" : Escaped(series[i]),
                            percent * bar.segments[i]);
    }
    if (bar.range) {
      absl::StrAppendFormat(&boxes,
                            R"(<span class="range" style="left:%.1f%%;width:%.1f%%"></span>)",
                            percent * bar.range->min, percent * (bar.range->max - bar.range->min));
    }
    absl::StrAppendFormat(&rows,
                          R"(<span class="label">%s</span><span class="bar">%s</span>)"
                          R"(<span class="number">%s</span>)",
                          Escaped(bar.label), boxes, Escaped(bar.value));
  }
  if (!legend.empty()) legend = absl::StrCat(R"(<div class="legend">)", legend, "</div>");
  return Captioned(caption, absl::StrCat(legend, R"(<div class="bars">)", rows, "</div>"));
}

Axis Axis::Linear(std::string title, double most) {
  double step = std::pow(10, std::floor(std::log10(most)));
  if (most <= 3 * step) step /= most <= step ? 5 : 2;
  Axis axis = {.title = std::move(title)};
  for (int i = 0; (i - 1) * step < most; ++i) {
    axis.ticks.push_back({.value = i * step, .label = absl::StrCat(i * step)});
  }
  return axis;
}

Axis Axis::Logarithmic(std::string title, double least, double most) {
  Axis axis = {.title = std::move(title), .logarithmic = true};
  for (auto power = static_cast<int>(std::floor(std::log10(least))); power <= std::log10(most) + 1;
       ++power) {
    const double value = std::pow(10, power);
    axis.ticks.push_back(
        {.value = value, .label = absl::StrFormat("%.*f", std::max(0, -power), value)});
  }
  return axis;
}

double Axis::Place(double value) const {
  const auto scaled = [&](double number) { return logarithmic ? std::log(number) : number; };
  const double first = scaled(ticks.front().value);
  return (scaled(value) - first) / (scaled(ticks.back().value) - first);
}

std::string LinePlot(std::string_view caption, const Axis& x, const Axis& y,
                     std::span<const Point> points) {
  constexpr double kWidth = 370;
  constexpr double kLeft = 56;
  constexpr double kRight = kWidth - 24;
  constexpr double kTop = 10;
  constexpr double kBottom = 190;
  constexpr double kLabelWidth = 52;
  const auto across = [&](double value) { return std::lerp(kLeft, kRight, x.Place(value)); };
  const auto down = [&](double value) { return std::lerp(kBottom, kTop, y.Place(value)); };
  Canvas canvas;
  double free_from = 0;
  for (const auto& [value, label] : x.ticks) {
    if (across(value) < free_from) continue;
    free_from = across(value) + kLabelWidth;
    canvas.Line(across(value), kTop, across(value), kBottom, "grid");
    canvas.Text(across(value), kBottom + 14, label, "middle");
  }
  for (const auto& [value, label] : y.ticks) {
    canvas.Line(kLeft, down(value), kRight, down(value), "grid");
    canvas.Text(kLeft - 8, down(value), label, "end");
  }
  canvas.Text(std::midpoint(kLeft, kRight), kBottom + 32, x.title, "middle");
  for (size_t i = 0; i < points.size(); ++i) {
    const auto& [at, spread] = points[i];
    const Point& before = points[i == 0 ? 0 : i - 1];
    canvas.Line(across(before.x), down(before.y.median), across(at), down(spread.median), "curve");
    canvas.Dot(across(at), down(spread.median));
    canvas.Line(across(at), down(spread.min), across(at), down(spread.max), "range");
  }
  return Captioned(absl::StrCat(caption, ", in ", y.title),
                   canvas.Finish(caption, kWidth, kBottom + 42));
}

}  // namespace podring::bench
