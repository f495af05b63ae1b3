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
#include <utility>

namespace podring {
namespace {

std::atomic<LogFormat> log_format = LogFormat::kText;
std::string logged_job;  // Only the formatter's copy is read by other threads.
// Of the line that this thread is logging. A logger formats on its caller's thread.
thread_local const nlohmann::ordered_json* line_fields = nullptr;

class JsonFormatter final : public spdlog::formatter {
 public:
  explicit JsonFormatter(std::string job) : job_(std::move(job)) {}

  void format(const spdlog::details::log_msg& entry, spdlog::memory_buf_t& line) override {
    const auto text = [](spdlog::string_view_t view) {
      return std::string(view.data(), view.size());
    };
    nlohmann::ordered_json json = {
        {"time", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::FromChrono(entry.time),
                                  absl::UTCTimeZone())},
        {"level", text(spdlog::level::to_string_view(entry.level))},
        {"source", text(entry.logger_name)}};
    if (!job_.empty()) json["job"] = job_;
    json["message"] = text(entry.payload);
    if (line_fields != nullptr) json.update(*line_fields);
    // A message may quote a path, which need not be UTF-8.
    line.append(json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
  }

  std::unique_ptr<formatter> clone() const override {
    return std::make_unique<JsonFormatter>(job_);
  }

 private:
  std::string job_;
};

}  // namespace

void InitLogging(const std::string& source) {
  spdlog::set_default_logger(spdlog::stderr_color_mt(source));
  if (const char* job = std::getenv(kJobIdVariable)) logged_job = job;
  SetLogFormat(LogFormat::kText);

  // gRPC logs through Abseil. What matters of it reaches us as a status.
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
}

void SetLogFormat(LogFormat format) {
  log_format = format;
  if (format == LogFormat::kJson) {
    spdlog::set_formatter(std::make_unique<JsonFormatter>(logged_job));
  } else {
    spdlog::set_pattern("%H:%M:%S %^%-7l%$ %n: %v");
  }
}

LogFormat CurrentLogFormat() { return log_format; }

void SetLoggedJob(const std::string& id) {
  logged_job = id;
  SetLogFormat(log_format);
}

void LogWithFields(std::string_view message, const nlohmann::ordered_json& fields) {
  line_fields = &fields;
  spdlog::info("{}", message);
  line_fields = nullptr;
}

bool LogsToTerminal() {
  const char* term = std::getenv("TERM");
  return CurrentLogFormat() == LogFormat::kText && isatty(STDERR_FILENO) == 1 &&
         (term == nullptr || std::string_view(term) != "dumb");
}

}  // namespace podring
