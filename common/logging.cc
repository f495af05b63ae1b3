#include "common/logging.h"

#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/time/time.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <nlohmann/json.hpp>

namespace podring {
namespace {

std::atomic<LogFormat> log_format = LogFormat::kText;

class JsonFormatter final : public spdlog::formatter {
 public:
  void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& line) override {
    const auto text = [](spdlog::string_view_t view) {
      return std::string(view.data(), view.size());
    };
    const nlohmann::ordered_json json = {
        {"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromChrono(entry.time),
                                  absl::UTCTimeZone())},
        {"level", text(spdlog::level::to_string_view(entry.level))},
        {"source", text(entry.logger_name)},
        {"message", text(entry.payload)}};
    // A message may quote a path, which need not be UTF-8.
    line.append(json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
  }

  std::unique_ptr<formatter> clone() const override { return std::make_unique<JsonFormatter>(); }
};

}  // namespace

void InitLogging(const std::string& source) {
  spdlog::set_default_logger(spdlog::stderr_color_mt(source));
  SetLogFormat(LogFormat::kText);

  // gRPC logs through Abseil. What matters of it reaches us as a status.
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
}

void SetLogFormat(LogFormat format) {
  log_format = format;
  if (format == LogFormat::kJson) {
    spdlog::set_formatter(std::make_unique<JsonFormatter>());
  } else {
    spdlog::set_pattern("%H:%M:%S %^%-7l%$ %n: %v");
  }
}

LogFormat CurrentLogFormat() { return log_format; }

bool LogsToTerminal() {
  const char* term = std::getenv("TERM");
  return CurrentLogFormat() == LogFormat::kText && isatty(STDERR_FILENO) == 1 &&
         (term == nullptr || std::string_view(term) != "dumb");
}

}  // namespace podring
