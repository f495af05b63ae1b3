#pragma once

#include "podring/podring.h"

namespace podring {

// Shows progress on standard error. Every epoch leaves a line in the log. Within an epoch a
// terminal gets a bar that is redrawn in place, and anything else a line now and then.
class ProgressDisplay {
 public:
  ProgressDisplay();

  void Show(const Progress& progress);

  // Erases the bar, to make way for other output.
  void Clear();

 private:
  bool terminal_;
  bool bar_drawn_ = false;
  double next_line_seconds_ = 0;
};

}  // namespace podring
