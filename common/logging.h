#pragma once

#include <string>

namespace podring {

enum class LogFormat { kText, kJson };

// Sends spdlog's default logger to standard error, with `source` on every line.
// For programs only: a library leaves logging to its host.
void InitLogging(const std::string& source);

// In JSON, each line is an object with "time", "level", "source" and "message".
void SetLogFormat(LogFormat format);
LogFormat CurrentLogFormat();

// Whether the log is text on a terminal that can redraw a line.
bool LogsToTerminal();

}  // namespace podring
