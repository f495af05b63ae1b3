#include "driver/cli/console/progress_display.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>
#include <spdlog/spdlog.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "common/logging.h"

namespace podring {
namespace {

constexpr int kBarCells = 20;
constexpr std::string_view kEraseToEnd = "\x1b[K";

int TerminalColumns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string TimeLeft(double seconds_so_far, double done) {
  const int64_t seconds = std::llround(seconds_so_far / done * (1 - done));
  if (seconds < 3600) return absl::StrFormat("%d:%02d", seconds / 60, seconds % 60);
  return absl::StrFormat("%d:%02d:%02d", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

double Done(const Progress& progress) {
  return static_cast<double>(progress.step) / progress.total_steps;
}

std::string Figures(const Progress& progress) {
  std::string text = absl::StrFormat("loss %.4f  %.0f samples/s", progress.epoch_loss,
                                     progress.samples / progress.seconds);
  // The first step pays for warming up, so it says little about the rest.
  if (progress.step > 1 && progress.step < progress.total_steps) {
    absl::StrAppend(&text, "  ", TimeLeft(progress.seconds, Done(progress)), " left");
  }
  return text;
}

// By the names that they have in metrics.jsonl.
nlohmann::ordered_json ProgressFields(const Progress& progress) {
  nlohmann::ordered_json fields = {{"event", "progress"},
                                   {"step", progress.step},
                                   {"total_steps", progress.total_steps},
                                   {"epoch", progress.epoch},
                                   {"train_loss", progress.epoch_loss},
                                   {"samples_per_second", progress.samples / progress.seconds},
                                   {"learning_rate", progress.learning_rate}};
  if (const Validation& scores = progress.validation; scores.samples > 0) {
    fields["validation_loss"] = scores.loss;
    fields["validation_accuracy"] = scores.accuracy;
    fields["validation_metrics"] = scores.metrics;
  }
  return fields;
}

// At most `width` characters: a line that wraps cannot be redrawn. The bar gives way first.
std::string Bar(const std::string& before, double done, const std::string& figures, int width) {
  const std::string after = absl::StrFormat("%3d%%  %s", static_cast<int>(100 * done), figures);
  const int cells = std::min<int>(kBarCells, width - std::ssize(before) - std::ssize(after) - 3);
  if (cells < 1) return (before + after).substr(0, width);
  std::string bar(static_cast<size_t>(cells * done), '#');
  bar.resize(cells, '-');
  return absl::StrCat(before, "[", bar, "] ", after);
}

}  // namespace

std::string ScoresText(double accuracy, double loss, const MetricValues& metrics) {
  std::string text = absl::StrFormat("loss %.4f", loss);
  for (const auto& [name, value] : metrics) {
    // The loss is usually one of these under another name.
    const bool repeats = name == "accuracy" || std::abs(value - loss) <= 1e-5 * std::abs(loss);
    if (!repeats && !std::isnan(value)) absl::StrAppendFormat(&text, "  %s %.4f", name, value);
  }
  return std::isnan(accuracy) ? text : absl::StrFormat("accuracy %.2f%%  %s", 100 * accuracy, text);
}

StatusLine::StatusLine() : terminal_(LogsToTerminal()) {}

void StatusLine::Draw(const std::string& before, double done, const std::string& after) {
  if (!terminal_) return;
  absl::FPrintF(stderr, "\r%s%s", Bar(before, done, after, TerminalColumns() - 1), kEraseToEnd);
  drawn_ = true;
}

void StatusLine::Clear() {
  if (drawn_) absl::FPrintF(stderr, "\r%s", kEraseToEnd);
  drawn_ = false;
}

void ProgressDisplay::Show(const Progress& progress) {
  const bool last = progress.step == progress.total_steps;
  if (last || progress.epoch_ended ||
      (!line_.on_terminal() && progress.seconds >= next_line_seconds_)) {
    Clear();
    const Validation& scores = progress.validation;
    const double rate = progress.learning_rate;
    const bool rate_changed = std::exchange(shown_rate_, rate).value_or(rate) != rate;
    std::string line =
        absl::StrFormat("epoch %d/%d  step %d/%d  %s", progress.epoch, progress.total_epochs,
                        progress.step, progress.total_steps, Figures(progress));
    if (rate_changed) absl::StrAppendFormat(&line, "  lr %.3g", rate);
    if (scores.samples > 0) {
      line += "  validation " + ScoresText(scores.accuracy, scores.loss, scores.metrics);
    }
    LogWithFields(line, ProgressFields(progress));
    next_line_seconds_ = progress.seconds + kSecondsBetweenLines;
  }
  if (last) return;
  line_.Draw(absl::StrFormat("epoch %d/%d ", progress.epoch, progress.total_epochs), Done(progress),
             Figures(progress));
}

PhaseDisplay::PhaseDisplay(std::string name) : name_(std::move(name)), start_(absl::Now()) {}

void PhaseDisplay::Advance(double fraction) {
  done_ = std::min(done_ + fraction, 1.0);
  if (done_ == 0) return;
  const double seconds = absl::ToDoubleSeconds(absl::Now() - start_);
  const std::string left = TimeLeft(seconds, done_) + " left";
  line_.Draw(name_ + " ", done_, left);
  if (line_.on_terminal() || seconds < next_line_seconds_) return;
  spdlog::info("{} {:.0f}%  {}", name_, 100 * done_, left);
  next_line_seconds_ = seconds + kSecondsBetweenLines;
}

}  // namespace podring
