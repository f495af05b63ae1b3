#include "driver/cli/flags/job_file.h"

#include <absl/status/status_macros.h>
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "common/text/quoted.h"
#include "common/text/spelling.h"
#include "driver/cli/flags/flags.h"
#include "driver/job/model_source.h"
#include "k8s/api/yaml.h"
#include "storage/location.h"
#include "storage/storage.h"

namespace podring {
namespace {

using k8s::Json;

constexpr const char* kJobFlag = "--job";
constexpr int64_t kMaxJobFileBytes = 1 << 20;

constexpr auto kPathFlags = std::to_array<std::string_view>(
    {"--data", "--test-data", "--validation-data", "--model", "--py-files", "--init-weights",
     "--weights", "--output", "--files", "--archives", "--kubeconfig", "--upload-path",
     "--checkpoint-dir", "--tensorboard"});

bool IsPath(std::string_view flag, std::string_view value) {
  if (flag == "--test-data") return value != "none";
  if (flag.ends_with("-pod-template")) return !value.starts_with('{');
  return std::ranges::find(kPathFlags, flag) != kPathFlags.end();
}

bool IsEmptyText(const Json& value) {
  return value.is_string() && value.get_ref<const std::string&>().empty();
}

// No shell has seen the path, so "~/" is expanded here.
std::string Anchored(std::string_view path, const std::string& folder) {
  const char* home = std::getenv("HOME");
  if (home != nullptr && absl::ConsumePrefix(&path, "~/")) return storage::Join(home, path);
  const bool absolute = path.starts_with('/') || !storage::Location(path).scheme.empty();
  return absolute || folder == "." ? std::string(path) : storage::Join(folder, path);
}

// Turns each entry of the map into arguments. An entry comes both as the text that was written, so
// that a name such as 010 or no stays itself, and as YAML resolves it.
class JobReader {
 public:
  JobReader(const CLI::App& command, JobFile& file) : command_(command), file_(file) {}

  absl::Status Add(const std::string& key, const Json& text, const Json& resolved,
                   const std::set<std::string>& settled) {
    key_ = key;
    flag_ = "--" + absl::StrReplaceAll(absl::StripPrefix(key, "--"), {{"_", "-"}});
    absl::AsciiStrToLower(&flag_);
    const CLI::Option* option = command_.get_option_no_throw(flag_);
    if (option == nullptr || flag_ == kJobFlag || flag_ == "--help") return Unknown();
    if (!seen_.insert(flag_).second) return Refuse("is there twice; keep one");
    // Of two NAME=VALUE entries the later one counts, so these add up.
    const bool named = absl::StartsWith(option->get_type_name(), "NAME=");
    if (settled.contains(flag_) && !named) return absl::OkStatus();

    if (option->get_expected_max() == 0) {
      if (!resolved.is_boolean()) return Refuse("needs true or false");
      if (resolved == true) file_.arguments.push_back(flag_);
      // A model may have turned it on.
      if (resolved == false && flag_ == "--nesterov") file_.arguments.push_back(flag_ + "=false");
      return absl::OkStatus();
    }
    if (text.is_object() && named) return AddEntries(text, resolved);
    std::vector<std::string> values;
    for (const Json& item : text.is_array() ? text : Json::array({text})) {
      ABSL_ASSIGN_OR_RETURN(values.emplace_back(), TextOf(item));
    }
    if (option->get_multi_option_policy() != CLI::MultiOptionPolicy::TakeAll) {
      if (values.empty()) return Refuse("has no value; give one, or remove the line");
      if (text.is_array() && IsPath(flag_, values.front())) return Refuse("needs one path");
      values = {absl::StrJoin(values, ",")};
    }
    if (flag_ == "--model") return AddModel(values.front());
    for (const std::string& value : values) Emit(value);
    return absl::OkStatus();
  }

 private:
  absl::Status Refuse(std::string_view complaint) const {
    return storage::BadFile(file_.uri, absl::StrCat("the key ", Quoted(key_), " ", complaint));
  }

  absl::Status Unknown() const {
    std::vector<std::string> known;
    for (const CLI::Option* option : command_.get_options()) known.push_back(option->get_name());
    const std::string& nearest = NearestWord(flag_, known);
    return Refuse(absl::StrCat("is no flag that a job file can give `podring ", command_.get_name(),
                               "`; ",
                               nearest != flag_ && IsSlipFor(flag_, nearest)
                                   ? absl::StrCat("did you mean ", nearest.substr(2), "?")
                                   : "see its --help"));
  }

  absl::StatusOr<std::string> TextOf(const Json& value) const {
    if (value.is_structured()) {
      return Refuse("needs what follows the flag on a command line; quote a value that has ': '");
    }
    if (value.is_null() || IsEmptyText(value))
      return Refuse("has no value; give one, or remove the line");
    const auto& text = value.get_ref<const std::string&>();
    if (absl::StrContains(text, '\0')) return Refuse("has a NUL character; remove it");
    return text;
  }

  absl::Status AddModel(const std::string& model) {
    const std::string path = Anchored(model, storage::Parent(file_.uri));
    const std::optional<std::string> zoo_name = ZooNameOf(model, path);
    const bool bare = model.find_first_of("./") == model.npos;
    if (!zoo_name && bare && absl::IsNotFound(storage::Stat(path).status())) {
      return storage::BadFile(file_.uri, UnknownModel(model).message());
    }
    file_.arguments.push_back("--model=" + zoo_name.value_or(path));
    return absl::OkStatus();
  }

  // A model's config keeps YAML's types, by way of JSON.
  absl::Status AddEntries(const Json& text, const Json& resolved) {
    for (const auto& [name, value] : text.items()) {
      if (absl::StrContains(name, '=')) return Refuse("has a name with = in it; write NAME: VALUE");
      std::string spelling = resolved.at(name).dump();
      if (flag_ != "--config") {
        ABSL_ASSIGN_OR_RETURN(spelling, IsEmptyText(value) ? std::string() : TextOf(value));
      }
      Emit(absl::StrCat(name, "=", spelling));
    }
    return absl::OkStatus();
  }

  void Emit(const std::string& value) {
    std::vector<std::string> parts = {value};
    if (flag_ == "--py-files") parts = absl::StrSplit(value, ',', absl::SkipEmpty());
    for (std::string& part : parts) {
      if (flag_ == "--py-files") absl::StripAsciiWhitespace(&part);
      if (IsPath(flag_, part)) part = Anchored(part, storage::Parent(file_.uri));
      file_.arguments.push_back(absl::StrCat(flag_, "=", part));
    }
  }

  const CLI::App& command_;
  JobFile& file_;
  std::set<std::string> seen_;
  std::string key_;
  std::string flag_;
};

}  // namespace

void AddJobFileFlag(CLI::App& command) {
  AddAction(
      command, kJobFlag, Text("FILE"), [](const std::string& /*read before*/) {},
      "A YAML file with flags as its keys. The flags here override it");
}

absl::StatusOr<JobFile> ReadJobFile(const CLI::App& command, std::span<const std::string> given,
                                    std::set<std::string> settled) {
  JobFile file;
  if (command.get_option_no_throw(kJobFlag) == nullptr) return file;
  for (auto word = given.begin(); word != given.end(); ++word) {
    const std::pair<std::string, std::string> sides =
        absl::StrSplit(*word, absl::MaxSplits('=', 1));
    settled.insert(word->starts_with("-n") ? "--namespace" : sides.first);
    if (sides.first != kJobFlag) continue;
    file.uri = *word == kJobFlag && word + 1 != given.end() ? word[1] : sides.second;
  }
  if (file.uri.empty() || settled.contains("--help") || settled.contains("-h")) return JobFile{};

  const absl::StatusOr<std::string> contents = storage::ReadFile(file.uri, kMaxJobFileBytes);
  if (!contents.ok()) {
    return absl::InvalidArgumentError(absl::StrCat("--job ", contents.status().message()));
  }
  const absl::StatusOr<Json> resolved = k8s::ParseYaml(*contents);
  if (!resolved.ok()) return storage::BadFile(file.uri, resolved.status().message());
  ABSL_ASSIGN_OR_RETURN(const Json text, k8s::ParseYaml(*contents, k8s::Scalars::kAsWritten));
  if (!text.is_object()) {
    return storage::BadFile(file.uri,
                            "is no job file; write a line such as `epochs: 3` for each flag");
  }
  if (text.contains("apiVersion")) {
    return storage::BadFile(file.uri, "is a Kubernetes object, not a job file; give it to kubectl");
  }
  JobReader reader(command, file);
  for (const auto& [key, value] : text.items()) {
    ABSL_RETURN_IF_ERROR(reader.Add(key, value, resolved->at(key), settled));
  }
  return file;
}

}  // namespace podring
