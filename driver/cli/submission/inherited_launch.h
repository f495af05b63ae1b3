// How a script's launch options reach the podring commands that it runs: as JSON, in a variable
// that python/podring/_launch.py also reads. Unlike arguments, a variable may hold secrets.
#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string>

#include "driver/clusters/launcher.h"

namespace podring {

// Sets the variable. `python_path` and `in_pod` are for the Python package alone.
void ExportLaunch(const Launcher& launcher, std::span<const std::string> python_path, bool in_pod);

// Whether a script has started this process. The script then decides how its job ends.
bool RunsUnderScript();

// The defaults for a command line. Under a script it also exports the S3 settings, and has this
// process stop when the script ends. So call it before any thread starts.
absl::StatusOr<LaunchOptions> InheritLaunch();

}  // namespace podring
