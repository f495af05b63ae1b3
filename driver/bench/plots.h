// Figures for a page that has page.css. They escape all text that they are given.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "driver/bench/results.h"

namespace podring::bench {

// For the content of an element, or an attribute in double quotes.
std::string Escaped(std::string_view text);

struct Bar {
  std::string label;
  std::vector<double> segments;  // One for each series.
  std::optional<Spread> range;
  std::string value;  // To stand after it.
};

// `series` names the segments, and so gives them their colours. One series alone needs no name.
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
