#include "driver/cli/flags/watch_flags.h"

#include "common/logging.h"
#include "driver/cli/flags/flags.h"

namespace podring {
namespace {

constexpr const char* kWatchGroup = "WATCHING";

// Users count steps from 1, and include the last.
absl::StatusOr<Range> ParseSteps(const std::string& text) {
  constexpr int64_t kMostSteps = 100;
  const size_t colon = text.find(':');
  int64_t first = 0;
  int64_t last = 0;
  if (absl::SimpleAtoi(text.substr(0, colon), &first) &&
      absl::SimpleAtoi(text.substr(colon + 1), &last) && first >= 1 && last >= first &&
      last - first < kMostSteps) {
    return Range{.begin = first - 1, .end = last};
  }
  return Needs(absl::StrCat("a step from 1, or up to ", kMostSteps, " such as 200:210"), text);
}

}  // namespace

void AddWatchFlags(CLI::App& app, WatchOptions& watch) {
  app.option_defaults()->group(kWatchGroup);
  AddFlag(app, "--ui-port", watch.server.port, Whole<uint32_t>(65535),
          "For the job's page, metrics and probes; 0 is any (default: the first free from 4040)");
  AddFlag(
      app, "--ui-host", watch.server.host, Text("HOST"),
      WithDefault("The address that they are served on, without a password", watch.server.host));
  app.add_flag("--no-ui", watch.no_server, "Serve nothing");
  AddFlag(app, "--tensorboard", watch.tensorboard, Text("DIR"),
          "Write TensorBoard's events here while the job runs");
  AddFlag(app, "--trace-steps", watch.traced_steps, Syntax<Range>{"FIRST[:LAST]", ParseSteps},
          "Save a Perfetto trace of these steps as trace.json")
      ->needs("--output");
}

void AddLogFormatFlag(CLI::App& app) {
  AddAction(app, "--log-format",
            OneOf<LogFormat>({{"text", LogFormat::kText}, {"json", LogFormat::kJson}}),
            SetLogFormat, "Of the driver and the executors (default: text)")
      ->group(kWatchGroup)
      ->trigger_on_parse();
}

}  // namespace podring
