#include "driver/spark/options.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "common/text/quoted.h"
#include "common/text/spelling.h"

namespace podring::spark {
namespace {

// A flag without help has no effect, and one without a placeholder takes no value.
struct Flag {
  std::string_view name;
  std::string_view placeholder;
  std::string_view help;
  std::string_view key;
  std::optional<std::string> Options::* text = nullptr;
  bool Options::* on = nullptr;
};

constexpr auto kFlags = std::to_array<Flag>({
    {"--master", "URL", "local, or k8s://https://HOST:PORT (default: local)", "spark.master"},
    {"--deploy-mode", "MODE", "client: the driver runs here (default); cluster: in a pod",
     "spark.submit.deployMode"},
    {"--name", "NAME", "The job's name (default: the application's)", "spark.app.name"},
    {"--num-executors", "N", "Executors (default: 2)", "spark.executor.instances"},
    {"--executor-cores", "N", "Cores for each executor (default: 1)", "spark.executor.cores"},
    {"--executor-memory", "SIZE", "Memory for each executor (default in pods: 1g)",
     "spark.executor.memory"},
    {"--driver-cores", "N", "Cores for the driver's pod (default: 1)", "spark.driver.cores"},
    {"--driver-memory", "SIZE", "Memory for the driver's pod (default: 1g)", "spark.driver.memory"},
    {"--files", "LIST", "PATH[#NAME],... for the executors' working folder", "spark.files"},
    {"--archives", "LIST", "The same, but unpacked", "spark.archives"},
    {"--py-files", "LIST", "Modules, zips and folders for a script or a model.py",
     "spark.submit.pyFiles"},
    {.name = "--queue", .placeholder = "NAME", .help = "Kueue's queue", .text = &Options::queue},
    {"--conf", "KEY=VALUE", "A Spark property; also -c"},
    {.name = "--properties-file",
     .placeholder = "FILE",
     .help = "Properties (default: spark-defaults.conf)",
     .text = &Options::properties_file},
    {.name = "--load-spark-defaults",
     .help = "Read spark-defaults.conf under --properties-file",
     .on = &Options::load_defaults},
    {.name = "--detach",
     .help = "In cluster mode, do not wait for the job",
     .on = &Options::detach},
    {.name = "--dry-run",
     .help = "Print the Kubernetes objects, and create nothing",
     .on = &Options::dry_run},
    {.name = "--status",
     .placeholder = "[NAMESPACE:]NAME",
     .help = "Show a job",
     .text = &Options::status},
    {.name = "--kill",
     .placeholder = "[NAMESPACE:]NAME",
     .help = "End a job",
     .text = &Options::kill},
    {.name = "--verbose",
     .help = "Print the properties, without secrets; also -v",
     .on = &Options::verbose},
    {.name = "--version", .help = "Print the version", .on = &Options::version},
    {.name = "--help", .help = "Print this; also -h", .on = &Options::help},
    {"--class", "NAME"},
    {"--driver-class-path", "PATH"},
    {"--driver-java-options", "OPTIONS"},
    {"--driver-library-path", "PATH"},
    {"--exclude-packages", "LIST"},
    {"--jars", "LIST"},
    {"--keytab", "FILE"},
    {"--packages", "LIST"},
    {"--principal", "NAME"},
    {"--proxy-user", "NAME"},
    {"--repositories", "LIST"},
    {"--supervise"},
    {"--total-executor-cores", "N", "", "spark.cores.max"},
});

template <typename... Parts>
absl::Status UsageError(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts..., "; see `podring submit --help`"));
}

absl::StatusOr<const Flag*> FindFlag(std::string_view name) {
  if (name == "-c") name = "--conf";
  if (name == "-h") name = "--help";
  if (name == "-v") name = "--verbose";
  if (name == "--remote") return UsageError("--remote is for Spark Connect; use --master");
  const Flag& nearest = *std::ranges::min_element(
      kFlags, {}, [name](const Flag& flag) { return EditDistance(name, flag.name); });
  if (nearest.name == name) return &nearest;
  return UsageError("unknown option ", Quoted(name),
                    IsSlipFor(name, nearest.name)
                        ? absl::StrCat(" (did you mean ", nearest.name, "?)")
                        : " (the command's own flags go after the command)");
}

absl::Status AddProperty(std::string_view text, Properties& conf) {
  const size_t equals = text.find('=');
  const std::string_view key = absl::StripAsciiWhitespace(text.substr(0, equals));
  // Whatever follows the key may be a secret.
  const size_t blank = key.find_first_of(" \t\n:");
  if (equals == text.npos || key.empty() || blank != key.npos) {
    return UsageError("--conf needs KEY=VALUE, but no '=' follows ", Quoted(key.substr(0, blank)));
  }
  conf[std::string(key)] = text.substr(equals + 1);
  return absl::OkStatus();
}

absl::Status Store(const Flag& flag, const std::string& value, Options& options) {
  if (flag.name == "--conf") return AddProperty(value, options.conf);
  if (flag.on != nullptr) {
    options.*flag.on = true;
  } else if (flag.text != nullptr) {
    if (value.empty()) return UsageError(flag.name, " needs ", flag.placeholder, ", not ''");
    options.*flag.text = value;
  } else if (!flag.key.empty()) {
    options.flag_properties[std::string(flag.key)] = {std::string(flag.name), value};
  } else {
    options.ignored_flags.emplace(flag.name);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Options> ParseOptions(std::span<const std::string> arguments) {
  Options options;
  auto next = arguments.begin();
  while (next != arguments.end() && next->starts_with('-') && !options.help) {
    const std::string& word = *next++;
    const size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    ABSL_ASSIGN_OR_RETURN(const Flag* flag, FindFlag(name));
    std::string value;
    if (equals != word.npos) {
      if (flag->placeholder.empty()) return UsageError(name, " takes no value");
      value = word.substr(equals + 1);
    } else if (!flag->placeholder.empty()) {
      // An unset shell variable leaves the next flag in the place of the value.
      if (next == arguments.end() ||
          (next->starts_with("--") && flag->name != "--driver-java-options")) {
        return UsageError(name, " needs ", flag->placeholder);
      }
      value = *next++;
    }
    ABSL_RETURN_IF_ERROR(Store(*flag, value, options));
  }
  options.application.assign(next, arguments.end());

  if (options.help || options.version) return options;
  const int requests =
      options.kill.has_value() + options.status.has_value() + !options.application.empty();
  if (requests == 0) return UsageError("a command such as `train` must follow the options");
  if (requests > 1) return UsageError("give only one of --kill, --status and a command");
  return options;
}

std::string Help() {
  std::string help =
      "Run a podring command, a job file or a Python script with spark-submit's options.\n\n"
      "podring submit [OPTIONS] COMMAND|JOB.yaml|SCRIPT.py [ARGUMENTS]\n\n"
      "COMMAND is train, evaluate, predict, bench, doctor, data, status, logs or "
      "kill.\n\nOPTIONS:\n";
  std::string ignored = "\nAccepted, but without effect:";
  int count = 0;
  for (const Flag& flag : kFlags) {
    if (flag.help.empty()) {
      absl::StrAppend(&ignored, count++ % 4 == 0 ? "\n  " : " ", flag.name);
    } else {
      absl::StrAppendFormat(&help, "  %-27s %s\n", absl::StrCat(flag.name, " ", flag.placeholder),
                            flag.help);
    }
  }
  return absl::StrCat(help, ignored, "\n");
}

}  // namespace podring::spark
