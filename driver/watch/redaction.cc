#include "driver/watch/redaction.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>

#include "common/text/secrets.h"

namespace podring::watch {
namespace {

// Their values are KEY=VALUE.
constexpr auto kPropertyFlags = std::to_array<std::string_view>(
    {"--env", "--conf", "-c", "--config", "--label", "--annotation"});

// `url` is what follows the scheme.
std::string RedactUrl(std::string url) {
  // A password may hold a slash, but a colon then comes before it.
  const size_t at = url.rfind('@');
  if (at != url.npos && std::min(at, url.find(':')) < url.find('/')) url.replace(0, at, kRedacted);
  const size_t query = url.find('?');
  if (url.find('=', query) != url.npos) url.replace(query + 1, url.npos, kRedacted);
  return url;
}

std::string RedactValue(std::string_view flag, std::string_view value) {
  const bool inline_template = flag.ends_with("pod-template") && absl::StrContains(value, '{');
  if (inline_template || flag == "--driver-java-options") return std::string(kRedacted);
  if (const size_t equals = value.find('=');
      equals != value.npos && std::ranges::count(kPropertyFlags, flag) > 0) {
    const std::string_view key = value.substr(0, equals);
    if (flag == "--env" || MayBeSecret(key, value.substr(equals + 1))) {
      return absl::StrCat(key, "=", kRedacted);
    }
  }
  return RedactUrls(value);
}

std::string ShellQuoted(const std::string& word) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("%+,-./:=@_", c);
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  return absl::StrCat("'", absl::StrReplaceAll(word, {{"'", R"('\'')"}}), "'");
}

}  // namespace

std::string RedactUrls(std::string_view text) {
  constexpr std::string_view kAfterScheme = "://";
  std::string shown;
  while (absl::StrContains(text, kAfterScheme)) {
    const size_t begin = text.find(kAfterScheme) + kAfterScheme.size();
    const size_t end = std::min(text.find_first_of(" \n'\"", begin), text.size());
    absl::StrAppend(&shown, text.substr(0, begin),
                    RedactUrl(std::string(text.substr(begin, end - begin))));
    text.remove_prefix(end);
  }
  return absl::StrCat(shown, text);
}

std::vector<std::string> RedactCommand(std::span<const std::string> words) {
  std::vector<std::string> shown;
  std::string_view previous;
  for (const std::string_view word : words) {
    const size_t equals = word.starts_with("--") ? word.find('=') : word.npos;
    if (equals == word.npos) {
      shown.push_back(ShellQuoted(RedactValue(previous, word)));
    } else {
      const std::string_view flag = word.substr(0, equals);
      shown.push_back(
          ShellQuoted(absl::StrCat(flag, "=", RedactValue(flag, word.substr(equals + 1)))));
    }
    previous = word;
  }
  return shown;
}

}  // namespace podring::watch
