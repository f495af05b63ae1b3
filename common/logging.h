#pragma once

#include <string>

namespace podring {

// Sends spdlog's default logger to standard error, with `source` on every line.
// For programs only: a library leaves logging to its host.
void InitLogging(const std::string& source);

}  // namespace podring
