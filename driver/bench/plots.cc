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

constexpr double kWidth = 720;

class Canvas {
 public:
  void Text(double x, double y, std::string_view text, std::string_view owner_job = "start",
            std::string_view style = "") {
    absl::StrAppendFormat(&shapes_,
                          R"(<text x="%.1f" y="%.1f" text-anchor="%s" class="%s">%s</text>)", x, y,
                          owner_job, style, Escaped(text));
  }

  void Line(double x1, double y1, double x2, double y2, std::string_view style) {
    absl::StrAppendFormat(&shapes_, R"(<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f" class="%s"/>)",
                          x1, y1, x2, y2, style);
  }

  // `y` is its middle.
  void Box(double x, double y, double width, double height, size_t series) {
    absl::StrAppendFormat(
        &shapes_,
        R"svg(<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" style="fill:var(--series-%d)"/>)svg",
        x, y - height / 2, width, height, series);
  }

  std::string Finish(std::string_view caption, double height) const {
    return absl::StrFormat(
        R"(<figure><figcaption>%1$s</figcaption>)"
        R"(<svg role="img" aria-label="%1$s" viewBox="0 0 %2$.0f %3$.0f">%4$s</svg></figure>)"
        "\n",
        Escaped(caption), kWidth, height, shapes_);
  }

 private:
  std::string shapes_;
};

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
  constexpr double kLeft = 220;
  constexpr double kLength = 420;
  constexpr double kRow = 20;
  Canvas canvas;
  double y = kRow / 2;
  for (size_t i = 0; i < series.size(); ++i) {
    const double x = kLeft + 120.0 * i;
    canvas.Box(x, y, 10, 10, i);
    canvas.Text(x + 15, y, series[i]);
  }
  if (!series.empty()) y += kRow;

  double longest = 0;
  for (const Bar& bar : bars) longest = std::max(longest, ReachOf(bar));
  const double scale = longest > 0 ? kLength / longest : 0;
  for (const Bar& bar : bars) {
    canvas.Text(kLeft - 8, y, bar.label, "end");
    double x = kLeft;
    for (size_t i = 0; i < bar.segments.size(); ++i) {
      canvas.Box(x, y, scale * bar.segments[i], kRow - 6, series.empty() ? 1 : i);
      x += scale * bar.segments[i];
    }
    if (bar.range) {
      canvas.Line(kLeft + scale * bar.range->min, y, kLeft + scale * bar.range->max, y, "range");
    }
    canvas.Text(kLeft + scale * ReachOf(bar) + 6, y, bar.value, "start", "tick");
    y += kRow;
  }
  return canvas.Finish(caption, y - kRow / 2);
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
  constexpr double kLeft = 70;
  constexpr double kRight = kWidth - 30;
  constexpr double kTop = 30;
  constexpr double kBottom = 210;
  const auto across = [&](double value) { return std::lerp(kLeft, kRight, x.Place(value)); };
  const auto down = [&](double value) { return std::lerp(kBottom, kTop, y.Place(value)); };
  Canvas canvas;
  for (const auto& [value, label] : x.ticks) {
    canvas.Line(across(value), kTop, across(value), kBottom, "grid");
    canvas.Text(across(value), kBottom + 14, label, "middle", "tick");
  }
  for (const auto& [value, label] : y.ticks) {
    canvas.Line(kLeft, down(value), kRight, down(value), "grid");
    canvas.Text(kLeft - 8, down(value), label, "end", "tick");
  }
  canvas.Text(kRight, kBottom + 32, x.title, "end", "tick");
  canvas.Text(kLeft, kTop - 16, y.title, "start", "tick");
  for (size_t i = 0; i < points.size(); ++i) {
    const auto& [at, spread] = points[i];
    const Point& before = points[i == 0 ? 0 : i - 1];
    canvas.Line(across(before.x), down(before.y.median), across(at), down(spread.median), "curve");
    canvas.Box(across(at) - 3, down(spread.median), 6, 6, 1);
    canvas.Line(across(at), down(spread.min), across(at), down(spread.max), "range");
  }
  return canvas.Finish(caption, kBottom + 42);
}

}  // namespace podring::bench
