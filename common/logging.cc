#include "common/logging.h"

#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

namespace podring {

void InitLogging(const std::string& source) {
  spdlog::set_default_logger(spdlog::stderr_color_mt(source));
  spdlog::set_pattern("%H:%M:%S %^%-7l%$ %n: %v");

  // gRPC logs through Abseil. What matters of it reaches us as a status.
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
}

}  // namespace podring
