#include "driver/spark/submit.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <optional>
#include <set>
#include <string_view>
#include <utility>

#include "common/text/quoted.h"
#include "driver/spark/application.h"
#include "driver/spark/configuration.h"
#include "driver/spark/options.h"
#include "driver/spark/pods.h"
#include "driver/spark/s3.h"
#include "driver/spark/units.h"

namespace podring::spark {
namespace {

using DeployMode = LaunchOptions::DeployMode;

constexpr absl::Duration kDefaultAllocationTimeout = absl::Minutes(10);
constexpr std::string_view kPyFilesKey = "spark.submit.pyFiles";

std::optional<std::string> ParseMaster(std::string_view text) {
  if (text == "local" || text == "k8s") return std::string(text);
  if (absl::ConsumePrefix(&text, "local[")) {
    const bool valid = absl::ConsumeSuffix(&text, "]") && !text.empty() &&
                       text.find_first_not_of("0123456789*, ") == text.npos;
    return valid ? std::optional<std::string>("local") : std::nullopt;
  }
  if (!absl::ConsumePrefix(&text, "k8s://")) return std::nullopt;
  const bool plain = absl::ConsumePrefix(&text, "http://");
  if (!plain) absl::ConsumePrefix(&text, "https://");
  // An unset shell variable leaves the host or the port empty.
  if (text.empty() || text.starts_with(':') || text.starts_with('/') || text.ends_with(':') ||
      absl::StrContains(text, "://") || !std::ranges::all_of(text, absl::ascii_isgraph)) {
    return std::nullopt;
  }
  return absl::StrCat(plain ? "k8s://http://" : "k8s://https://", text);
}

std::optional<DeployMode> ParseDeployMode(std::string_view text) {
  if (absl::EqualsIgnoreCase(text, "client")) return DeployMode::kClient;
  if (absl::EqualsIgnoreCase(text, "cluster")) return DeployMode::kCluster;
  return std::nullopt;
}

void TakeCredentials(Configuration& configuration, bool submission, k8s::Access& access) {
  for (const auto& [key, field] :
       {std::pair("caCertFile", &access.ca_file),
        std::pair("clientCertFile", &access.client_certificate_file),
        std::pair("clientKeyFile", &access.client_key_file), std::pair("oauthToken", &access.token),
        std::pair("oauthTokenFile", &access.token_file)}) {
    *field = configuration
                 .TakeText(absl::StrCat("spark.kubernetes.authenticate.",
                                        submission ? "submission." : "", key))
                 .value_or(*field);
  }
}

void TakeCluster(Configuration& configuration, k8s::Access& access) {
  const std::string name_space = configuration.TakeText("spark.kubernetes.namespace").value_or("");
  if (access.name_space.empty()) access.name_space = name_space;  // --kill may have named one.
  access.context = configuration.TakeText("spark.kubernetes.context").value_or("");
}

void TakeUploadPath(Configuration& configuration, k8s::Deployment& deployment) {
  constexpr std::string_view kUploadKey = "spark.kubernetes.file.upload.path";
  const std::string upload = configuration.TakeText(kUploadKey).value_or("");
  if (const std::string_view path = absl::StripPrefix(upload, "file://");
      absl::StrContains(path, "://")) {
    configuration.Leave(kUploadKey);  // Most jobs upload nothing, so a bucket need not stop them.
  } else {
    deployment.upload_path = path;
  }
}

void TakeClusterMode(Configuration& configuration, LaunchOptions& launch) {
  for (const char* key : {"spark.driver.host", "spark.driver.bindAddress"}) {
    if (configuration.Peek(key).has_value()) {
      configuration.Refuse(key, "is for client mode, since a driver's pod has its own address");
    }
  }
  launch.deployment.driver = TakePodSettings(configuration, "driver");
  if (configuration.TakeSwitch("spark.kubernetes.submission.waitAppCompletion") == false) {
    launch.detach = true;
  }
  TakeUploadPath(configuration, launch.deployment);
}

// The driver runs a script from the executors' image with "-python" after its tag.
void ChoosePythonImage(Configuration& configuration, std::string& image) {
  constexpr std::string_view kOwnKey = "spark.kubernetes.driver.container.image";
  constexpr std::string_view kSuffix = "-python";
  if (image.empty() || image.ends_with(kSuffix) || configuration.Peek(kOwnKey)) return;
  if (absl::StrContains(image, '@')) {
    configuration.Refuse(kOwnKey, "is missing; a script's driver needs the image with Python");
  }
  const bool tagged = absl::StrContains(image.substr(image.rfind('/') + 1), ':');
  absl::StrAppend(&image, tagged ? "" : ":latest", kSuffix);
}

void TakeDeployment(Configuration& configuration, LaunchOptions& launch) {
  k8s::Deployment& deployment = launch.deployment;
  const bool cluster_mode = launch.deploy_mode == DeployMode::kCluster;
  TakeCluster(configuration, deployment.access);
  TakeCredentials(configuration, /*submission=*/cluster_mode, deployment.access);
  deployment.executor = TakePodSettings(configuration, "executor");
  deployment.driver_port = configuration.TakeWhole("spark.driver.port", 0, 65535).value_or(0);
  deployment.driver_pod = configuration.TakeText("spark.kubernetes.driver.pod.name").value_or("");
  deployment.keep_executors =
      configuration.TakeSwitch("spark.kubernetes.executor.deleteOnTermination") == false;
  if (cluster_mode) {
    TakeClusterMode(configuration, launch);
  } else {
    deployment.driver_host = configuration.TakeText("spark.driver.host")
                                 .value_or(Variable("RUNTIME_DRIVER_HOST").value_or(""));
  }

  ContextOptions& context = launch.context;
  context.executor_memory_bytes = context.executor_memory_bytes.value_or(kDefaultMemoryBytes);
  const auto parse_timeout = [](std::string_view text) {
    const std::optional<absl::Duration> time = ParseTime(text);
    return time >= absl::Seconds(1) ? time : std::nullopt;
  };
  context.startup_timeout = absl::ToChronoMilliseconds(
      configuration
          .Take("spark.kubernetes.allocation.executor.timeout",
                "a time of at least 1s, such as 600s or 10min", parse_timeout)
          .value_or(kDefaultAllocationTimeout));
}

// The folders that the Python interpreters are in, one of which an archive may be unpacked as.
std::set<std::string> PythonEnvironments(const Configuration& configuration) {
  std::set<std::string> names = {"environment"};
  for (const std::optional<std::string>& python :
       {configuration.Peek("spark.pyspark.python"),
        configuration.Peek("spark.pyspark.driver.python"),
        configuration.Peek("spark.executorEnv.PYSPARK_PYTHON"), Variable("PYSPARK_PYTHON")}) {
    const std::string path = python.value_or("");
    const std::string_view relative = absl::StripPrefix(path, "./");
    const size_t slash = relative.find('/');
    if (slash != relative.npos && slash > 0) names.emplace(relative.substr(0, slash));
  }
  return names;
}

void TakeFiles(Configuration& configuration, Submission& submission) {
  const std::set<std::string> environments = PythonEnvironments(configuration);
  for (const bool archives : {false, true}) {
    for (std::string& file : configuration.TakeList(archives ? "spark.archives" : "spark.files")) {
      const std::string name = file.substr(file.find_last_of("/#") + 1);
      if (archives && environments.contains(name)) {
        submission.warnings.push_back(absl::StrCat(
            "archive ", Quoted(name), " is not sent: executors need no Python environment"));
      } else if (absl::StartsWithIgnoreCase(file, "local:/")) {
        submission.warnings.push_back(absl::StrCat(
            Quoted(file), " is not sent: it is already in the image, so use its path there"));
      } else {
        (archives ? submission.launch.archives : submission.launch.files)
            .push_back(std::move(file));
      }
    }
  }
}

void TakeJob(Configuration& configuration, Submission& submission) {
  LaunchOptions& launch = submission.launch;
  ContextOptions& context = launch.context;
  const std::string& application = submission.application.front();
  context.name = configuration.TakeText("spark.app.name")
                     .value_or(application.substr(application.rfind('/') + 1));
  context.num_executors = configuration.TakeWhole("spark.executor.instances", 1).value_or(2);
  context.executor_cores = configuration.TakeWhole("spark.executor.cores", 1).value_or(1);
  context.executor_memory_bytes = TakeMemoryBytes(configuration, "executor");
  launch.overwrite = configuration.TakeSwitch("spark.hadoop.validateOutputSpecs") == false;
  launch.deploy_mode =
      configuration.Take("spark.submit.deployMode", "client or cluster", ParseDeployMode)
          .value_or(DeployMode::kClient);
  // Spark checks it, but it does not size pods.
  configuration.TakeWhole("spark.cores.max", 1);
  configuration.Leave("spark.cores.max");
  TakeFiles(configuration, submission);

  if (context.master != "local") {
    TakeDeployment(configuration, launch);
  } else if (launch.deploy_mode == DeployMode::kCluster) {
    configuration.Refuse("spark.submit.deployMode",
                         "is cluster, which needs --master k8s://https://HOST:PORT");
  }
  TakeS3Settings(configuration, launch);
}

void TakeScript(Configuration& configuration, Submission& submission) {
  LaunchOptions& launch = submission.launch;
  submission.is_script = true;
  submission.py_files = configuration.TakeList(kPyFilesKey);
  configuration.Leave("spark.hadoop.validateOutputSpecs");
  if (launch.deploy_mode == DeployMode::kCluster) {
    ChoosePythonImage(configuration, launch.deployment.driver.image);
  } else if (launch.context.master != "local") {
    TakeUploadPath(configuration, launch.deployment);  // For the data that it stores.
  }
}

// For --kill and --status, whose argument is [NAMESPACE:]NAME.
absl::StatusOr<Application> JobRequest(const Options& options, k8s::Access& access) {
  const std::string command = options.kill.has_value() ? "kill" : "status";
  const std::string& target = options.kill.has_value() ? *options.kill : *options.status;
  const size_t colon = target.find(':');
  const std::string name = target.substr(colon + 1);
  if (colon == 0 || name.empty() || absl::StrContains(name, ':')) {
    return absl::InvalidArgumentError(
        absl::StrCat("--", command, " needs [NAMESPACE:]NAME, not ", Quoted(target)));
  }
  if (colon != target.npos) access.name_space = target.substr(0, colon);
  return Application{.words = {command, name}, .starts_job = false};
}

absl::StatusOr<Submission> Translate(const Options& options,
                                     const std::set<std::string>& switches) {
  ABSL_ASSIGN_OR_RETURN(Configuration configuration, Configuration::Load(options));

  Submission submission{.launch = {.detach = options.detach, .dry_run = options.dry_run}};
  LaunchOptions& launch = submission.launch;
  k8s::Access& access = launch.deployment.access;
  for (const auto& [key, given] : options.flag_properties) launch.settled.insert(given.flag);
  if (options.verbose) submission.warnings = configuration.Describe();
  ABSL_ASSIGN_OR_RETURN(Application application,
                        options.application.empty()
                            ? JobRequest(options, access)
                            : TranslateApplication(options.application, switches));
  submission.application = std::move(application.words);
  launch.context.master =
      configuration.Take("spark.master", "local or k8s://https://HOST:PORT", ParseMaster)
          .value_or(application.starts_job ? "local" : "k8s");
  if (application.starts_job) {
    TakeJob(configuration, submission);
    if (application.is_script) TakeScript(configuration, submission);
    if (application.traces_model) {
      for (const std::string& file : configuration.TakeList(kPyFilesKey)) {
        submission.application.push_back("--py-files=" + file);
      }
    }
  } else {
    TakeCluster(configuration, access);
    for (const bool is_submission : {false, true}) {
      TakeCredentials(configuration, is_submission, access);
    }
  }
  ABSL_RETURN_IF_ERROR(configuration.status());

  std::vector<std::string> ignored = std::move(application.ignored_flags);
  ignored.insert(ignored.end(), options.ignored_flags.begin(), options.ignored_flags.end());
  if (application.starts_job && launch.context.master != "local") {
    launch.deployment.queue = options.queue.value_or("");
  } else if (options.queue.has_value()) {
    ignored.emplace_back("--queue");
  }
  for (std::string& warning : configuration.Warnings(std::move(ignored))) {
    submission.warnings.push_back(std::move(warning));
  }
  return submission;
}

}  // namespace

absl::StatusOr<Submission> ParseSubmit(std::span<const std::string> arguments,
                                       const std::set<std::string>& switches) {
  ABSL_ASSIGN_OR_RETURN(const Options options, ParseOptions(arguments));
  if (options.help) return Submission{.help = Help()};
  if (options.version) return Submission{.application = {"--version"}};
  return Translate(options, switches);
}

absl::StatusOr<Submission> ConfigureScript(Options options) {
  options.application = {"script.py"};
  return Translate(options, {});
}

}  // namespace podring::spark
