#include "driver/spark/s3.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <optional>
#include <regex>
#include <string>
#include <string_view>

#include "storage/s3_variables.h"

namespace podring::spark {
namespace {

using Variables = decltype(LaunchOptions::s3_settings);

std::string Key(std::string_view rest) { return absl::StrCat("spark.hadoop.fs.s3a.", rest); }

void TakeVariable(Configuration& configuration, std::string_view rest, const char* variable,
                  Variables& variables) {
  const std::optional<std::string> value = configuration.TakeText(Key(rest));
  // Hadoop expands ${env.NAME}. This one is read in any case.
  if (!value.has_value() || *value == absl::StrCat("${env.", variable, "}")) return;
  if (value->starts_with("${") && value->ends_with("}")) {
    configuration.Refuse(Key(rest), absl::StrCat("refers to a variable; give the value, or set ",
                                                 variable, " instead"));
  }
  variables[variable] = *value;
}

// Of an endpoint such as s3.eu-west-1.amazonaws.com or s3-eu-west-1.amazonaws.com.
std::optional<std::string> RegionOf(const std::string& endpoint) {
  const std::regex regional(R"([./]s3[.-]([a-z]{2}(-[a-z]+)+-\d+)\.amazonaws\.com)");
  std::smatch match;
  if (!std::regex_search(endpoint, match, regional)) return std::nullopt;
  return match[1];
}

void TakeServer(Configuration& configuration, Variables& variables) {
  TakeVariable(configuration, "endpoint", storage::kS3Endpoint, variables);
  TakeVariable(configuration, "endpoint.region", storage::kS3Region, variables);
  if (const std::optional<bool> in_path = configuration.TakeSwitch(Key("path.style.access"))) {
    variables[storage::kS3PathStyle] = *in_path ? "true" : "false";
  }
  if (!variables.contains(storage::kS3Endpoint)) return;
  std::string& endpoint = variables[storage::kS3Endpoint];
  // It would be seen in the pods' specs.
  if (absl::StrContains(endpoint, '@')) {
    configuration.Refuse(Key("endpoint"), "holds a login; give that as access.key and secret.key");
  }
  // As in Hadoop, the endpoint's own scheme wins.
  const bool secure = configuration.TakeSwitch(Key("connection.ssl.enabled")).value_or(true);
  if (!absl::StrContains(endpoint, "://")) endpoint.insert(0, secure ? "https://" : "http://");
  if (const auto region = RegionOf(endpoint)) variables.emplace(storage::kS3Region, *region);
}

void TakeKeys(Configuration& configuration, Variables& variables) {
  TakeVariable(configuration, "access.key", storage::kS3AccessKey, variables);
  TakeVariable(configuration, "secret.key", storage::kS3SecretKey, variables);
  // Scripts pass it on whether or not their keys are temporary.
  if (configuration.Peek(Key("session.token")) != "") {
    TakeVariable(configuration, "session.token", storage::kS3SessionToken, variables);
  }
  const bool has_access_key = variables.contains(storage::kS3AccessKey);
  const bool has_secret_key = variables.contains(storage::kS3SecretKey);
  if (has_access_key != has_secret_key ||
      (!has_access_key && variables.contains(storage::kS3SessionToken))) {
    configuration.Refuse(Key(has_access_key ? "secret.key" : "access.key"),
                         "is missing or names a variable; give both keys as values, or neither");
  }
}

}  // namespace

void TakeS3Settings(Configuration& configuration, LaunchOptions& launch) {
  TakeServer(configuration, launch.s3_settings);
  TakeKeys(configuration, launch.s3_settings);
  // As in Hadoop, a property goes over a pod's variable.
  for (k8s::PodSettings* pod : {&launch.deployment.executor, &launch.deployment.driver}) {
    for (const auto& [name, value] : launch.s3_settings) {
      pod->environment[name] = value;
      pod->secret_environment.erase(name);
    }
    if (launch.s3_settings.contains(storage::kS3Endpoint)) {
      pod->environment.erase(storage::kS3OnlyEndpoint);
      pod->secret_environment.erase(storage::kS3OnlyEndpoint);
    }
  }
}

}  // namespace podring::spark
