#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace podring {

enum class LogFormat { kText, kJson };

// The driver tells its executors the job's id in this variable, which InitLogging reads.
inline constexpr const char* kJobIdVariable = "PODRING_JOB_ID";

// Sends spdlog's default logger to standard error, with `source` on every line.
// For programs only: a library leaves logging to its host.
void InitLogging(const std::string& source);

// In JSON, each line is an object with "time", "level", "source", "job" once that is known, and
// "message".
void SetLogFormat(LogFormat format);
LogFormat CurrentLogFormat();

void SetLoggedJob(const std::string& id);

// Logs `message` as information. A line in JSON also has the members of `fields`.
void LogWithFields(std::string_view message, const nlohmann::ordered_json& fields);

// Whether the log is text on a terminal that can redraw a line.
bool LogsToTerminal();

}  // namespace podring
