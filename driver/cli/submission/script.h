// A Python script as the application. It runs where the driver does, and runs podring in turn.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "driver/cli/console/outcome.h"
#include "driver/cli/submission/submission.h"
#include "driver/clusters/launcher.h"

namespace podring {

// What the driver's pod runs for a script. Users say `submit`.
inline constexpr const char* kScriptCommand = "script";

struct ScriptCommand {
  std::string file;
  std::vector<std::string> arguments;
  std::vector<std::string> py_files;  // Modules, zips and folders.
  std::string bundle;                 // In the driver's pod, and only there: the files that came.
};

// Checks the script. In cluster mode it also packs the files that the driver's pod does not see.
absl::StatusOr<DriverCommand> DriverCommandOfScript(const Launcher& launcher,
                                                    const ScriptCommand& script);

// Becomes Python, and so returns only if it cannot.
ExitCode RunScript(const Launcher& launcher, const ScriptCommand& script);

}  // namespace podring
