// Figures in SVG, for a page that has kPlotStyle. They escape all text that they are given.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "driver/bench/results.h"

namespace podring::bench {

// It needs the colours --line, --faint and --series-0 to --series-3.
inline constexpr std::string_view kPlotStyle = R"(
svg { width: 100%; max-width: 720px; font-size: 12px; }
svg text { fill: currentColor; dominant-baseline: middle; }
svg .grid { stroke: var(--line); }
svg .range { stroke: currentColor; }
svg .curve { fill: none; stroke: var(--series-1); stroke-width: 2; }
svg .tick { fill: var(--faint); }
)";

// For the content of an element, or an attribute in double quotes.
std::string Escaped(std::string_view text);

struct Bar {
  std::string label;
  std::vector<double> segments;  // One for each series.
  std::optional<Spread> range;
  std::string value;  // To stand after it.
};

// `series` is for the legend, which one series alone does not need.
std::string BarPlot(std::string_view caption, std::span<const Bar> bars,
                    std::span<const std::string_view> series = {});

struct Axis {
  struct Tick {
    double value = 0;
    std::string label;
  };

  static Axis Linear(std::string title, double most);
  static Axis Logarithmic(std::string title, double least, double most);

  // From 0 at the first tick to 1 at the last.
  double Place(double value) const;

  std::string title;
  bool logarithmic = false;
  std::vector<Tick> ticks;  // At least two, rising.
};

struct Point {
  double x = 0;
  Spread y;
};

std::string LinePlot(std::string_view caption, const Axis& x, const Axis& y,
                     std::span<const Point> points);

}  // namespace podring::bench
