#include "driver/spark/application.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "common/quoted.h"

namespace podring::spark {
namespace {

bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

absl::Status RefuseApplication(std::string_view word) {
  constexpr std::string_view kInstead =
      "; put `train --data DIR --model NAME` in its place, or `doctor` to try the cluster";
  if (absl::EndsWithIgnoreCase(word, ".jar")) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(word), " is a jar, and podring has no JVM", kInstead));
  }
  if (absl::EndsWithIgnoreCase(word, ".py")) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(word), " is a Python script, which podring cannot run yet", kInstead));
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
  return absl::InvalidArgumentError(absl::StrCat(
      "the command must be train, doctor, data, status, logs or kill, not ", Quoted(word)));
}

std::string PodringSpelling(std::string flag) {
  std::ranges::replace(flag, '_', '-');
  if (IsOneOf(flag, {"--data-dir", "--images-labels"})) return "--data";
  if (flag == "--export-dir") return "--output";
  return flag;
}

bool TakesValue(std::string_view flag) {
  return !IsOneOf(
      flag, {"--overwrite", "--no-shuffle", "--dry-run", "--detach", "--keep-executors", "--help"});
}

}  // namespace

absl::StatusOr<Application> TranslateApplication(std::span<const std::string> words) {
  if (!words.empty() && words.front() == "podring") words = words.subspan(1);
  if (words.empty()) {
    return absl::InvalidArgumentError("a command such as `train` must follow the options");
  }
  Application application{.starts_job = IsOneOf(words.front(), {"train", "doctor", "data"})};
  if (!application.starts_job && !IsOneOf(words.front(), {"status", "logs", "kill"})) {
    return RefuseApplication(words.front());
  }

  auto next = words.begin();
  while (next != words.end() && *next != "--") {
    const std::string& word = *next++;
    if (!word.starts_with("--")) {
      application.words.push_back(word);
      continue;
    }
    const size_t equals = std::min(word.find('='), word.size());
    const std::string flag = PodringSpelling(word.substr(0, equals));
    const bool wants_next = equals == word.size() && TakesValue(flag);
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
  return application;
}

}  // namespace podring::spark
