#include "driver/cli/progress_display.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <spdlog/spdlog.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace podring {
namespace {

constexpr double kSecondsBetweenLines = 10;
constexpr int kBarCells = 20;
constexpr std::string_view kEraseToEnd = "\x1b[K";

bool IsTerminal() {
  const char* term = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 && (term == nullptr || std::string_view(term) != "dumb");
}

int TerminalColumns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string TimeLeft(const Progress& progress) {
  const int64_t seconds =
      std::llround(progress.seconds / progress.step * (progress.total_steps - progress.step));
  if (seconds < 3600) return absl::StrFormat("%d:%02d", seconds / 60, seconds % 60);
  return absl::StrFormat("%d:%02d:%02d", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

std::string Figures(const Progress& progress) {
  std::string text = absl::StrFormat("loss %.4f  %.0f samples/s", progress.epoch_loss,
                                     progress.samples / progress.seconds);
  // The first step pays for warming up, so it says little about the rest.
  if (progress.step > 1 && progress.step < progress.total_steps) {
    absl::StrAppend(&text, "  ", TimeLeft(progress), " left");
  }
  return text;
}

// At most `width` characters: a line that wraps cannot be redrawn. The bar gives way first.
std::string Bar(const Progress& progress, int width) {
  const double done = static_cast<double>(progress.step) / progress.total_steps;
  const std::string before = absl::StrFormat("epoch %d/%d ", progress.epoch, progress.total_epochs);
  const std::string after =
      absl::StrFormat("%3d%%  %s", static_cast<int>(100 * done), Figures(progress));
  const int cells = std::min<int>(kBarCells, width - std::ssize(before) - std::ssize(after) - 3);
  if (cells < 1) return (before + after).substr(0, width);
  std::string bar(static_cast<size_t>(cells * done), '#');
  bar.resize(cells, '-');
  return absl::StrCat(before, "[", bar, "] ", after);
}

}  // namespace

ProgressDisplay::ProgressDisplay() : terminal_(IsTerminal()) {}

void ProgressDisplay::Show(const Progress& progress) {
  const bool last = progress.step == progress.total_steps;
  if (last || progress.epoch_ended || (!terminal_ && progress.seconds >= next_line_seconds_)) {
    Clear();
    spdlog::info("epoch {}/{}  step {}/{}  {}", progress.epoch, progress.total_epochs,
                 progress.step, progress.total_steps, Figures(progress));
    next_line_seconds_ = progress.seconds + kSecondsBetweenLines;
  }
  if (terminal_ && !last) {
    absl::FPrintF(stderr, "\r%s%s", Bar(progress, TerminalColumns() - 1), kEraseToEnd);
    bar_drawn_ = true;
  }
}

void ProgressDisplay::Clear() {
  if (bar_drawn_) absl::FPrintF(stderr, "\r%s", kEraseToEnd);
  bar_drawn_ = false;
}

}  // namespace podring
