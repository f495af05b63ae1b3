#pragma once

#include <absl/time/time.h>

#include <optional>
#include <string>
#include <string_view>

#include "podring/podring.h"

namespace podring {

inline constexpr double kSecondsBetweenLines = 10;  // In a log.

// Such as "accuracy 91.20%  loss 0.2431  auc 0.9512". A figure of NaN is left out.
std::string ScoresText(double accuracy, double loss, const MetricValues& metrics);

// The last line of standard error, if that is a terminal, redrawn in place.
class StatusLine {
 public:
  StatusLine();
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine() { Clear(); }

  bool on_terminal() const { return terminal_; }

  // A bar between two texts.
  void Draw(const std::string& before, double done, const std::string& after);

  // Makes way for other output.
  void Clear();

 private:
  bool terminal_;
  bool drawn_ = false;
};

// Shows training's progress. Every epoch leaves a line in the log. Within an epoch a terminal gets
// a bar, and anything else a line now and then.
class ProgressDisplay {
 public:
  void Show(const Progress& progress);
  void Clear() { line_.Clear(); }

 private:
  StatusLine line_;
  double next_line_seconds_ = 0;
  std::optional<double> shown_rate_;
};

// Shows in the same way how far a phase of some other job has come.
class PhaseDisplay {
 public:
  explicit PhaseDisplay(std::string name);

  void Advance(double fraction);
  void Clear() { line_.Clear(); }

 private:
  std::string name_;
  StatusLine line_;
  absl::Time start_;
  double done_ = 0;
  double next_line_seconds_ = kSecondsBetweenLines;
};

}  // namespace podring
