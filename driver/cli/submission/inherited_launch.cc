#include "driver/cli/submission/inherited_launch.h"

#include <absl/strings/str_cat.h>
#include <sys/prctl.h>

#include <csignal>
#include <cstdlib>

#include "driver/clusters/s3_environment.h"

namespace podring {
namespace {

constexpr const char* kLaunchVariable = "PODRING_LAUNCH";

// Calls `visit` with the key and the member of each option that JSON can hold as it is.
template <typename Visit>
void VisitPlainOptions(LaunchOptions& launch, const Visit& visit) {
  visit("name", launch.context.name);
  visit("master", launch.context.master);
  visit("num_executors", launch.context.num_executors);
  visit("min_executors", launch.context.min_executors);
  visit("executor_cores", launch.context.executor_cores);
  visit("files", launch.files);
  visit("archives", launch.archives);
  visit("s3_settings", launch.s3_settings);
  k8s::Deployment& deployment = launch.deployment;
  visit("pod_template", deployment.executor.pod_template);
  visit("queue", deployment.queue);
  visit("driver_host", deployment.driver_host);
  visit("driver_port", deployment.driver_port);
  visit("driver_pod", deployment.driver_pod);
  visit("upload_path", deployment.upload_path);
  visit("keep_executors", deployment.keep_executors);
  visit("context", deployment.access.context);
  visit("namespace", deployment.access.name_space);
  visit("ca_file", deployment.access.ca_file);
  visit("client_certificate_file", deployment.access.client_certificate_file);
  visit("client_key_file", deployment.access.client_key_file);
  visit("token", deployment.access.token);
  visit("token_file", deployment.access.token_file);
}

absl::Status ForeignLaunch() {
  return absl::InvalidArgumentError(absl::StrCat(
      kLaunchVariable, " was not set by podring " PODRING_VERSION "; use one version throughout"));
}

absl::StatusOr<LaunchOptions> ParseLaunch(const char* text) try {
  const k8s::Json json = k8s::Json::parse(text);
  if (json.at("version") != PODRING_VERSION) return ForeignLaunch();
  LaunchOptions launch;
  VisitPlainOptions(launch, [&](const char* key, auto& option) { json.at(key).get_to(option); });
  launch.context.startup_timeout =
      std::chrono::milliseconds(json.at("startup_milliseconds").get<int64_t>());
  launch.context.executor_timeout =
      std::chrono::milliseconds(json.at("executor_milliseconds").get<int64_t>());
  if (json.contains("max_executors"))
    launch.context.max_executors = json.at("max_executors").get<int>();
  if (json.contains("executor_memory_bytes")) {
    launch.context.executor_memory_bytes = json.at("executor_memory_bytes").get<int64_t>();
  }
  return launch;
} catch (const k8s::Json::exception&) {
  return ForeignLaunch();
}

}  // namespace

void ExportLaunch(const Launcher& launcher, std::span<const std::string> python_path, bool in_pod) {
  LaunchOptions launch = launcher.options();
  if (launcher.on_kubernetes()) {
    launch.deployment.executor.pod_template = launcher.executor_template().dump();
  }
  k8s::Json json = {{"version", PODRING_VERSION},
                    {"startup_milliseconds", launch.context.startup_timeout.count()},
                    {"executor_milliseconds", launch.context.executor_timeout.count()},
                    {"mounts", launcher.mounts()},
                    {"python_path", python_path},
                    {"in_pod", in_pod}};
  VisitPlainOptions(launch, [&](const char* key, const auto& option) { json[key] = option; });
  if (const auto most = launch.context.max_executors) json["max_executors"] = *most;
  if (const auto bytes = launch.context.executor_memory_bytes) {
    json["executor_memory_bytes"] = *bytes;
  }
  setenv(kLaunchVariable, json.dump().c_str(), /*replace=*/1);
}

bool RunsUnderScript() { return std::getenv(kLaunchVariable) != nullptr; }

absl::StatusOr<LaunchOptions> InheritLaunch() {
  const char* text = std::getenv(kLaunchVariable);
  if (text == nullptr) return LaunchOptions{};
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  absl::StatusOr<LaunchOptions> launch = ParseLaunch(text);
  if (launch.ok()) ExportS3Settings(*launch);
  return launch;
}

}  // namespace podring
