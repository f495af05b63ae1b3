#include "driver/spark/configuration.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "common/text/quoted.h"
#include "common/text/secrets.h"
#include "driver/spark/keys.h"

namespace podring::spark {
namespace {

// The later of two for one key wins.
constexpr auto kVariables = std::to_array<std::pair<const char*, const char*>>({
    {"MASTER", "spark.master"},
    {"DEPLOY_MODE", "spark.submit.deployMode"},
    {"SPARK_DRIVER_MEMORY", "spark.driver.memory"},
    {"SPARK_EXECUTOR_MEMORY", "spark.executor.memory"},
    {"SPARK_EXECUTOR_CORES", "spark.executor.cores"},
    {"RUNTIME_SPARK_MASTER", "spark.master"},
    {"RUNTIME_K8S_SPARK_IMAGE", "spark.kubernetes.container.image"},
    {"RUNTIME_K8S_SERVICE_ACCOUNT", "spark.kubernetes.authenticate.driver.serviceAccountName"},
});

// From the lowest precedence up.
std::vector<std::string> PropertiesFiles(const Options& options) {
  std::vector<std::string> paths;
  if (!options.properties_file.has_value() || options.load_defaults) {
    std::optional<std::string> folder = Variable("SPARK_CONF_DIR");
    if (const auto home = Variable("SPARK_HOME"); home && !folder) folder = *home + "/conf";
    const std::string path = folder.value_or("") + "/spark-defaults.conf";
    std::error_code error;
    if (folder.has_value() && std::filesystem::exists(path, error)) paths.push_back(path);
  }
  if (options.properties_file.has_value()) paths.push_back(*options.properties_file);
  return paths;
}

}  // namespace

std::optional<std::string> Variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

absl::StatusOr<Configuration> Configuration::Load(const Options& options) {
  Configuration configuration;
  for (const auto& [name, key] : kVariables) {
    if (const std::optional<std::string> value = Variable(name)) {
      configuration.entries_[key] = {.value = *value, .spelling = name, .from_environment = true};
    }
  }
  for (const std::string& path : PropertiesFiles(options)) {
    ABSL_ASSIGN_OR_RETURN(const Properties properties, ReadPropertiesFile(path));
    ABSL_RETURN_IF_ERROR(configuration.Add(properties));
  }
  ABSL_RETURN_IF_ERROR(configuration.Add(options.conf));
  for (const auto& [key, given] : options.flag_properties) {
    configuration.entries_[key] = {.value = given.value, .spelling = given.flag};
  }
  return configuration;
}

absl::Status Configuration::Add(const Properties& properties) {
  for (const auto& [key, value] : properties) {
    // Text pasted from a page has no-break spaces, which would make the value part of the key.
    const auto odd = std::ranges::find_if_not(key, absl::ascii_isgraph);
    if (odd != key.end()) {
      return absl::InvalidArgumentError(
          absl::StrCat("a property's key has a special space or a letter outside ASCII after ",
                       Quoted(std::string(key.begin(), odd)), "; type it again"));
    }
    entries_[key] = {.value = value, .spelling = key};
  }
  return absl::OkStatus();
}

std::optional<std::string> Configuration::TakeText(std::string_view key) {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) return std::nullopt;
  entry->second.taken = true;
  const std::string_view text = absl::StripAsciiWhitespace(entry->second.value);
  if (!text.empty()) return std::string(text);
  Refuse(key, "is empty; give it a value or leave it out");
  return std::nullopt;
}

std::optional<bool> Configuration::TakeSwitch(std::string_view key) {
  return Take(key, "true or false", [](std::string_view text) {
    const bool on = absl::EqualsIgnoreCase(text, "true");
    return on || absl::EqualsIgnoreCase(text, "false") ? std::optional(on) : std::nullopt;
  });
}

std::optional<int> Configuration::TakeWhole(std::string_view key, int least, int most) {
  const std::string expected =
      absl::StrCat("a whole number from ", least,
                   most == std::numeric_limits<int>::max() ? " up" : absl::StrCat(" to ", most));
  return Take(key, expected, [&](std::string_view text) {
    int value = 0;
    const bool valid = absl::SimpleAtoi(text, &value) && value >= least && value <= most;
    return valid ? std::optional(value) : std::nullopt;
  });
}

std::vector<std::string> Configuration::TakeList(std::string_view key) {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) return {};
  entry->second.taken = true;
  std::vector<std::string> items = absl::StrSplit(entry->second.value, ',', absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

Properties Configuration::TakeAll(std::string_view prefix) {
  Properties properties;
  for (const std::string& key : Keys(prefix)) {
    Entry& entry = entries_.at(key);
    entry.taken = true;
    properties[key.substr(prefix.size())] = entry.value;
  }
  return properties;
}

std::optional<std::string> Configuration::Peek(std::string_view key) const {
  const auto entry = entries_.find(key);
  return entry == entries_.end() ? std::nullopt : std::optional(entry->second.value);
}

std::vector<std::string> Configuration::Keys(std::string_view prefix) const {
  std::vector<std::string> keys;
  for (const auto& [key, entry] : entries_) {
    if (key.starts_with(prefix)) keys.push_back(key);
  }
  return keys;
}

void Configuration::Leave(std::string_view key) {
  if (const auto entry = entries_.find(key); entry != entries_.end()) entry->second.taken = false;
}

void Configuration::Refuse(std::string_view key, std::string_view complaint) {
  const auto entry = entries_.find(key);
  if (entry != entries_.end()) key = entry->second.spelling;
  status_.Update(absl::InvalidArgumentError(absl::StrCat(key, " ", complaint)));
}

void Configuration::RefuseValue(std::string_view key, std::string_view expected) {
  const std::string value = Peek(key).value_or("");
  Refuse(key, absl::StrCat("needs ", expected,
                           MayBeSecret("", value) ? "" : absl::StrCat(", not ", Quoted(value))));
}

std::vector<std::string> Configuration::Warnings(std::vector<std::string> also_ignored) const {
  std::vector<std::string> warnings;
  std::vector<std::string> ignored = std::move(also_ignored);
  std::vector<std::string> foreign;
  for (const auto& [key, entry] : entries_) {
    if (entry.taken || entry.from_environment) continue;
    if (const std::optional<std::string> meant = SuggestKey(key)) {
      warnings.push_back(absl::StrCat("unknown property ", key, "; did you mean ", *meant, "?"));
    } else {
      (key.starts_with("spark.") ? ignored : foreign).push_back(entry.spelling);
    }
  }
  if (!foreign.empty()) {
    warnings.push_back(absl::StrCat("ignoring properties that do not start with 'spark.': ",
                                    absl::StrJoin(foreign, ", ")));
  }
  if (!ignored.empty()) {
    std::ranges::sort(ignored);
    warnings.push_back(absl::StrCat("these have no effect here: ", absl::StrJoin(ignored, ", ")));
  }
  return warnings;
}

std::vector<std::string> Configuration::Describe() const {
  std::vector<std::string> lines;
  for (const std::string& key : Keys("spark.")) {
    const Entry& entry = entries_.at(key);
    lines.push_back(absl::StrCat(
        key, " = ", MayBeSecret(key, entry.value) ? std::string(kRedacted) : Quoted(entry.value),
        entry.spelling == key ? "" : absl::StrCat(" from ", entry.spelling)));
  }
  return lines;
}

}  // namespace podring::spark
