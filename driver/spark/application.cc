#include "driver/spark/application.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "common/text/one_of.h"
#include "common/text/quoted.h"

namespace podring::spark {
namespace {

absl::Status RefuseApplication(std::string_view word) {
  if (absl::EndsWithIgnoreCase(word, ".jar")) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(word), " is a jar, and podring has no JVM; put `train --data DIR ",
                     "--model NAME` in its place, or `doctor` to try the cluster"));
  }
  if (absl::StripAsciiWhitespace(word).empty() || absl::ascii_isspace(word.front())) {
    return absl::InvalidArgumentError(
        "a blank is in the place of the command; look for a space after a line's last backslash");
  }
  // The value of a stray property may be a secret.
  if (const size_t equals = word.find('='); equals != word.npos) {
    return absl::InvalidArgumentError(absl::StrCat(
        Quoted(word.substr(0, equals)), " is in the place of the command; put --conf before it"));
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the application must be train, evaluate, predict, bench, doctor, data, status, "
                   "logs, wait, kill, a SCRIPT.py or a JOB.yaml, not ",
                   Quoted(word)));
}

std::string PodringSpelling(std::string flag) {
  std::ranges::replace(flag, '_', '-');
  if (IsOneOf(flag, {"--data-dir", "--images-labels"})) return "--data";
  if (flag == "--export-dir") return "--output";
  return flag;
}

// A stray property is none, whatever its value.
bool IsFile(std::string_view word, std::initializer_list<std::string_view> endings) {
  const bool is_property = word.starts_with("spark.") && absl::StrContains(word, '=');
  return !is_property && std::ranges::any_of(endings, [word](std::string_view ending) {
    return absl::EndsWithIgnoreCase(word, ending);
  });
}

// The modules that a line of Python imports, if it starts with an import.
std::vector<std::string_view> ImportsOf(std::string_view line) {
  line = absl::StripLeadingAsciiWhitespace(line.substr(0, line.find_first_of("#;")));
  const bool from = absl::ConsumePrefix(&line, "from ") && absl::StrContains(line, " import");
  if (!from && !absl::ConsumePrefix(&line, "import ")) return {};
  std::vector<std::string_view> modules = absl::StrSplit(line, ',');
  if (from) modules.resize(1);
  for (std::string_view& module : modules) {
    module = absl::StripAsciiWhitespace(module);
    module = module.substr(0, module.find(' '));
  }
  return modules;
}

bool IsWithin(std::string_view module, std::string_view package) {
  return absl::ConsumePrefix(&module, package) && (module.empty() || module.starts_with('.'));
}

struct ForeignPackage {
  std::string_view name;
  std::string_view instead;
};

constexpr std::string_view kInsteadOfOrca = "import the same names from podring.orca";
constexpr std::string_view kInsteadOfTensorFlow =
    "put `train --data URI --model MODEL` in the script's place, with a model of Keras, PyTorch "
    "or the zoo, or `data prepare --input URI --output URI` if it converts data";
// A script's first match is the one that says most about it.
constexpr auto kForeignPackages = std::to_array<ForeignPackage>({
    {"tensorflowonspark", kInsteadOfTensorFlow},
    {"tensorflow", kInsteadOfTensorFlow},
    {"bigdl", kInsteadOfOrca},
    {"zoo.orca", kInsteadOfOrca},
    {"pyspark",
     "put `data prepare --input URI --output URI` or `train --data URI` in the script's place, or "
     "give podring's Estimator the data's URI"},
});

}  // namespace

absl::StatusOr<Application> TranslateApplication(std::span<const std::string> words,
                                                 const std::set<std::string>& switches) {
  if (!words.empty() && words.front() == "podring") words = words.subspan(1);
  if (words.empty()) {
    return absl::InvalidArgumentError("a command such as `train` must follow the options");
  }
  const std::string& first = words.front();
  if (IsFile(first, {".py"})) {
    return Application{.words = {words.begin(), words.end()}, .is_script = true};
  }
  Application application;
  auto next = words.begin();
  if (IsFile(first, {".yaml", ".yml"})) {
    application.words = {"train", "--job", *next++};
  } else if (IsOneOf(first, {"status", "logs", "wait", "kill"})) {
    application.starts_job = false;
  } else if (!IsOneOf(first, {"train", "evaluate", "predict", "bench", "doctor", "data"})) {
    return RefuseApplication(first);
  }

  while (next != words.end() && *next != "--") {
    const std::string& word = *next++;
    if (!word.starts_with("--")) {
      application.words.push_back(word);
      continue;
    }
    const size_t equals = std::min(word.find('='), word.size());
    const std::string flag = PodringSpelling(word.substr(0, equals));
    const bool wants_next = equals == word.size() && !switches.contains(flag);
    if (flag == "--cluster-mode") {
      if (wants_next && (next == words.end() || next->starts_with("--"))) {
        return absl::InvalidArgumentError(absl::StrCat(word, " has no value; leave it out"));
      }
      if (wants_next) ++next;
      application.ignored_flags = {word.substr(0, equals)};
      continue;
    }
    application.words.push_back(flag + word.substr(equals));
    if (wants_next && next != words.end()) application.words.push_back(*next++);
  }
  application.words.insert(application.words.end(), next, words.end());
  application.traces_model = std::ranges::any_of(application.words, [](std::string_view word) {
    return IsFile(word, {".py"}) || word.starts_with("--job");
  });
  return application;
}

absl::Status CheckImports(std::string_view name, std::string_view script) {
  std::vector<std::string_view> imported;
  for (const std::string_view line : absl::StrSplit(script, '\n')) {
    std::ranges::copy(ImportsOf(line), std::back_inserter(imported));
  }
  const auto imports = [&imported](std::string_view package) {
    return std::ranges::any_of(imported, [=](auto module) { return IsWithin(module, package); });
  };
  // It may well serve both, or use the other only to read its data.
  if (imports("podring")) return absl::OkStatus();
  for (const ForeignPackage& package : kForeignPackages) {
    if (!imports(package.name)) continue;
    return absl::InvalidArgumentError(absl::StrCat(Quoted(name), " needs ", package.name,
                                                   ", which podring replaces; ", package.instead));
  }
  return absl::OkStatus();
}

}  // namespace podring::spark
